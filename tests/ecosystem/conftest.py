"""`--sample SEED` keeps the few minutes of these tests that `make samples` runs."""

import hashlib

# The other files import exporters or drive a browser.
SAMPLED_FILES = {"test_architectures.py", "test_training_jobs.py"}
ARCHITECTURES = 20
# The other jobs download a model, or need a package that is large or slow to install.
LIGHT_JOBS = {"diffusers_pipeline", "fsdp_tensor_pipeline", "gcn_on_csr", "lightning_two_gpus"}


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="SEED", help="run a sample of tests/ecosystem")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("sample") is not None and collection_path.name.startswith("test_"):
        return collection_path.name not in SAMPLED_FILES
    return None


def pytest_collection_modifyitems(config, items):
    seed = config.getoption("sample")
    if seed is None:
        return

    def draw(test, names=None):
        """Orders by a hash, so that a new architecture in transformers moves no other."""
        found = [item for item in items if item.originalname == test]
        found = [item for item in found if not names or item.callspec.params["name"] in names]
        return sorted(
            found, key=lambda item: hashlib.sha256(f"{seed}{item.name}".encode()).digest()
        )

    chosen = draw("test_the_architecture_runs")[:ARCHITECTURES]
    # Each job runs once: whole, or cut short.
    for job in LIGHT_JOBS:
        chosen.append(draw("test_the_job_runs", {job})[0])
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
