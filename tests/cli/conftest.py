import pytest

from tests.cli import toy as toys


@pytest.fixture(scope="session")
def toy_product(tmp_path_factory):
    return toys.build(tmp_path_factory.mktemp("product"))


@pytest.fixture
def toy(toy_product, tmp_path):
    return toys.Toy(toy_product, tmp_path)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="pins"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write
