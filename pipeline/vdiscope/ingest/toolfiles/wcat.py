"""WCAT's log.xml, which is one result."""

from xml.etree.ElementTree import Element

from vdiscope.ingest.toolfiles.source import Source, number, parse_xml


def read(text: str, source: Source) -> None:
    root = parse_xml(text[text.index("<") :])
    settings, summary = _item(root, "header", "collection"), _item(root, "summary", "summarydata")
    if not summary.get("tps"):
        raise ValueError("it has no summary with transactions a second; the test did not finish")
    counts = _item(root, "details", "requeststats", "total")
    times = _item(root, "details", "times", "total")
    histogram = _item(root, "details", "histogram", "time to last byte, ms")
    each, machines = number(settings.get("virtualclients")), number(settings.get("clients"))
    clients = each and each * (machines or 1)
    figures = {
        "seconds": number(settings.get("duration")),
        "clients": clients,
        "transactions": number(counts.get("transactions")),
        "transactions_per_s": number(summary["tps"]),
        "requests": number(counts.get("requests")),
        "requests_per_s": number(summary.get("rps")),
        "mbit_per_s": number(summary.get("mbps")),
        "errors": number(summary.get("terrors")),
        "latency_ms": number(times.get("avgttlb")),
        "latency_p95_ms": number(histogram.get("response_time_95")),
        "latency_max_ms": number(times.get("maxttlb")),
        # WCAT writes 0 when it could not read the server's counters.
        "cpu_pct": number(summary.get("cpu")) or None,
    }
    test = f"{clients:g} clients" if clients else ""
    source.add_result("wcat", settings.get("host"), settings.get("start"), test, figures)


def _item(root: Element, section: str, table: str, title: str | None = None) -> dict[str, str]:
    for item in root.findall(f"section[@name='{section}']/table[@name='{table}']/item"):
        cells = {data.get("name", ""): (data.text or "").strip() for data in item.findall("data")}
        if title in (None, cells.get("reportt")):
            return cells
    return {}
