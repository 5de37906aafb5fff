"""The page in a real browser, and the trace in Perfetto's trace processor."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.python_stub.command import run

TRICK = "<img src=x onerror=document['title']=1></script>"
SCRIPT = f"""\
import torch
model = torch.nn.Sequential()
model.add_module({TRICK!r}, torch.nn.Linear(8192, 8192, device="cuda"))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    loss = model(torch.randn(2**17, 8192, device="cuda")).sum()
    loss.item()  # <b>bold</b>
    loss.backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    options = ["--gpu", "T4", "--html", "page.html", "--trace", "trace.json"]
    return run(tmp_path_factory.mktemp("viewers"), SCRIPT, *options)


def test_the_page_draws_with_no_network_and_text_stays_text(done):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((done.folder / "page.html").as_uri())
        page.wait_for_selector(".legend")
        assert (len(requests), errors, page.title()) == (1, [], "script.py")
        assert set(done.report["memory"][0]["at_peak"]) < set(
            page.locator(".legend").all_text_contents()
        )
        marks = page.locator(".mark").all_text_contents()
        assert [mark.split()[0] for mark in marks] == ["peak", "capacity"]
        assert TRICK in page.inner_text(".tables") and "<b>bold</b>" in page.inner_text(".tables")


@pytest.mark.skipif(not shutil.which("trace_processor_shell"), reason="Perfetto is not installed")
def test_perfetto_reads_the_peak_and_the_waits(done):
    from perfetto.trace_processor import TraceProcessor, TraceProcessorConfig

    config = TraceProcessorConfig(bin_path=shutil.which("trace_processor_shell"))
    with TraceProcessor(str(done.folder / "trace.json"), config=config) as trace:
        counters = "counter join counter_track t on track_id = t.id where t.name like '%allocated'"
        [peak] = trace.query(f"select max(value) as bytes from {counters}")
        [waits] = trace.query("select count(*) as times from slice where name = 'synchronization'")
    assert (peak.bytes, waits.times) == (done.report["memory"][0]["peak_allocated"], 2)
