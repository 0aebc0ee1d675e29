import pytest
from matlab_files import save_v5, save_v7, save_v73


@pytest.fixture(params=[save_v5, save_v7, save_v73])
def saved(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "data.mat", variables)
        return tmp_path / "data.mat"

    return save
