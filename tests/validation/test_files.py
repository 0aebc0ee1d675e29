import os
import stat

import pytest

import cvxmetric as cm


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, make_step, X, y, tmp_path):
    step = make_step()
    writers = {
        "step.npz": lambda path: cm.save(step, path),
        "step.mat": lambda path: cm.save(step, path),
        "solution.npz": lambda path: cm.save(cm.solve(step), path),
        "step.cbf": lambda path: cm.write_cbf(step, path),
        "proof.json": cm.prove(step, cm.solve(step).x).save,
        "gaps.png": cm.cross_check(step, ["interior-point"]).plot,
        "model.npz": lambda path: cm.save(cm.GMML().fit(X, y), path),
        "step.dat-s": lambda path: cm.write_sdpa(step, path),
        "table.csv": cm.evaluate([X], "LDA", y=y, splits=1, rivals=False).to_csv,
    }
    for name, write in writers.items():
        path = tmp_path / name
        path.touch()
        path.chmod(mode)
        write(path)
        assert path.stat().st_size > 0
        assert stat.S_IMODE(path.stat().st_mode) == mode
