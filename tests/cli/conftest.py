import pytest

from tests.cli import toy as toys


@pytest.fixture(scope="session")
def toy_product(tmp_path_factory):
    return toys.build(tmp_path_factory.mktemp("product"))


@pytest.fixture
def toy(toy_product, tmp_path):
    return toys.Toy(toy_product, tmp_path)
