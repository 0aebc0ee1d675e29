import numpy as np
import pytest

from cvxmetric.cli import main


@pytest.fixture
def command(tmp_path, X, y, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", view0=X[:, :3], view1=X[:, 3:], y=y)

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main(["evaluate", "data.npz", *arguments])
        return end.value.code, *capsys.readouterr()

    return run
