"""DiskSpd's results, as text or XML. Each time span is one result."""

import re
from xml.etree.ElementTree import Element

from vdiscope.ingest.toolfiles.source import Source, disk_test, number, parse_xml

_MIB = 2**20
_SIZES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}
_FLAGS = re.MULTILINE | re.IGNORECASE


def read_text(text: str, source: Source) -> None:
    """The output of several runs may follow each other."""
    for run_number, run in enumerate(re.split("Input parameters:", text, flags=_FLAGS)[1:], 1):
        head, *spans = re.split(r"Results for timespan \d+:", run, flags=_FLAGS)
        settings = re.split(r"timespan:\s+\d+", head, flags=_FLAGS)[1:]
        for index, setting in enumerate(settings):
            try:
                span = spans[index] if index < len(spans) else ""
                figures, test = _text_figures(span), _text_test(setting, span)
                host, started = _find(r"computer name:(.*)", head), _find(r"start time:(.*)", head)
                source.add_result("diskspd", host, started, test, figures)
            except ValueError as error:
                source.bad_row(f"run {run_number}, time span {index + 1}", error)


def _find(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, _FLAGS)
    return found[1].strip() if found else None


def _text_figures(span: str) -> dict[str, float | None]:
    total, read, write = (_total_row(span, title) for title in ("Total IO", "Read IO", "Write IO"))
    return {
        "seconds": number(_find(r"actual test time:\s*([\d.,]+)", span)),
        "ios": number(total["i/os"]),
        "bytes": number(total["bytes"]),
        "iops": number(total["i/o per s"]),
        "read_iops": number(read["i/o per s"]),
        "write_iops": number(write["i/o per s"]),
        "mb_per_s": number(total["mb/s"]),
        "read_mb_per_s": number(read["mb/s"]),
        "write_mb_per_s": number(write["mb/s"]),
        "latency_ms": number(total.get("avglat")) or None,
        "latency_p95_ms": number(_find(r"^[ \t]*95th *\|.*\|(.*)", span)),
        "latency_max_ms": number(_find(r"^[ \t]*max *\|.*\|(.*)", span)),
        "cpu_pct": number(_find(r"avg\.\| *([\d.,]+)%", span)),
    }


def _total_row(span: str, title: str) -> dict[str, str]:
    """The `total:` line of a table, by heading. Older releases write MB/s for the same unit."""
    table = span[start.end() :] if (start := re.search(rf"^[ \t]*{title}[ \t]*$", span, _FLAGS)) else ""
    headings = (_find(r"^[ \t]*thread *\|(.*)", table) or "").lower().replace("mib/s", "mb/s").split("|")
    cells = (_find(r"^[ \t]*total:(.*)", table) or "").split("|")
    row = {heading.strip(): cell for heading, cell in zip(headings, cells, strict=False)}
    # The last heading is the file's, which a total lacks.
    if len(cells) < len(headings) - 1 or not row.keys() >= {"bytes", "i/os", "mb/s", "i/o per s"}:
        raise ValueError(f'it has no whole table "{title}"; the test failed, or the file is cut off')
    return row


def _text_test(setting: str, span: str) -> str:
    block = re.search(r"block size: *([\d.]+) *([KMG]?)", setting, _FLAGS)
    kind = _find(r"performing (read|write) test", setting)
    reads = 100.0 * (kind.lower() == "read") if kind else number(_find(r"read/write ratio: *(\d+)", setting))
    random = number(_find(r"(\d+)% random", setting)) or 100.0 * ("using random" in setting.lower())
    each, threads = (
        _find(r"outstanding I/O operations.*: *(\d+)", setting),
        _find(r"thread count:\s*(\d+)", span),
    )
    size = float(block[1]) * _SIZES[block[2].upper()] if block else None
    return disk_test(size, reads, random, int(each) * int(threads) if each and threads else None)


def read_xml(text: str, source: Source) -> None:
    for run_number, run in enumerate(text.split("<Results>")[1:], 1):
        try:
            body, end, _ = run.partition("</Results>")
            root = parse_xml(f"<Results>{body}{end}")
            host, started = (
                root.findtext(f"System/{tag}", "").strip() for tag in ("ComputerName", "RunTime")
            )
            # The time spans under Profile are the settings of those under Results.
            settings = root.findall("Profile/TimeSpans/TimeSpan")
            for index, span in enumerate(root.findall("TimeSpan")):
                target = settings[index].find("Targets/Target") if index < len(settings) else None
                source.add_result("diskspd", host, started, _xml_test(target, span), _xml_figures(span))
        except ValueError as error:
            source.bad_row(f"run {run_number}", error)


def _xml_figures(span: Element) -> dict[str, float | None]:
    seconds = number(span.findtext("TestTimeSeconds"))
    if not seconds or span.find("Thread/Target") is None:
        raise ValueError("a time span has no TestTimeSeconds or no Thread; the test did not finish")
    reads, writes, read_bytes, written_bytes = (
        sum(number(each.text) or 0 for each in span.findall(f"Thread/Target/{tag}"))
        for tag in ("ReadCount", "WriteCount", "ReadBytes", "WriteBytes")
    )
    percentiles = {
        number(bucket.findtext("Percentile")): number(bucket.findtext("TotalMilliseconds"))
        for bucket in span.findall("Latency/Bucket")
    }
    return {
        "seconds": seconds,
        "ios": reads + writes,
        "bytes": read_bytes + written_bytes,
        "iops": (reads + writes) / seconds,
        "read_iops": reads / seconds,
        "write_iops": writes / seconds,
        "mb_per_s": (read_bytes + written_bytes) / _MIB / seconds,
        "read_mb_per_s": read_bytes / _MIB / seconds,
        "write_mb_per_s": written_bytes / _MIB / seconds,
        "latency_ms": number(span.findtext("Latency/AverageTotalMilliseconds")),
        "latency_p95_ms": percentiles.get(95),
        "latency_max_ms": percentiles.get(100),
        "cpu_pct": number(span.findtext("CpuUtilization/Average/UsagePercent")),
    }


def _xml_test(target: Element | None, span: Element) -> str:
    if target is None:
        return ""
    size, writes, random, each = (
        number(target.findtext(tag)) for tag in ("BlockSize", "WriteRatio", "RandomRatio", "RequestCount")
    )
    threads = number(span.findtext("ThreadCount"))
    # RandomAccess is only a hint to the cache. Random holds the alignment of random I/O.
    random = random or 100.0 * (target.find("Random") is not None)
    return disk_test(size, 100 - (writes or 0), random, each * threads if each and threads else None)
