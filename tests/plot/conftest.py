import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    plt.close("all")  # those of the manual's examples
    yield
    plt.close("all")
