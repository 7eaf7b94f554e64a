"""DiskSpd's results, as text or XML. Each target of each time span is one result.

A target is a folder or a disk, so several files in one folder are one target.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from vdiscope.ingest.toolfiles.source import Source, disk_test, number, parse_xml

Figures = dict[str, float | None]
Row = dict[str, str]

_MIB = 2**20
_SIZES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}
_FLAGS = re.MULTILINE | re.IGNORECASE
_TABLES = ("Total IO", "Read IO", "Write IO")


def _target(path: str) -> str:
    """`D:` and `#1` are a partition and a disk. A file named without a folder has no known target."""
    path = path.strip()
    if re.fullmatch(r"[a-z]:|#\d+|/dev/.*", path, re.IGNORECASE):
        return path
    folder = re.sub(r"[^\\/]*$", "", path)
    return folder[:1].upper() + folder[1:].lower() if "\\" in folder else folder


def read_text(text: str, source: Source) -> None:
    """The output of several runs may follow each other."""
    for run_number, run in enumerate(re.split("Input parameters:", text, flags=_FLAGS)[1:], 1):
        head, *spans = re.split(r"Results for timespan \d+:", run, flags=_FLAGS)
        settings = re.split(r"timespan:\s+\d+", head, flags=_FLAGS)[1:]
        host, started = _find(r"computer name:(.*)", head), _find(r"start time:(.*)", head)
        for index, setting in enumerate(settings):
            try:
                for target, test, figures in list(
                    _text_results(setting, spans[index] if index < len(spans) else "")
                ):
                    source.add_result("diskspd", host, started, test, figures, target)
            except ValueError as error:
                source.bad_row(f"run {run_number}, time span {index + 1}", error)


def _find(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, _FLAGS)
    return found[1].strip() if found else None


def _text_results(setting: str, span: str) -> Iterator[tuple[str, str, Figures]]:
    tables = [_table(span, title) for title in _TABLES]
    shared: Figures = {
        "seconds": number(_find(r"actual test time:\s*([\d.,]+)", span)),
        "cpu_pct": number(_find(r"avg\.\| *([\d.,]+)%", span)),
    }
    _, *parts = re.split(r"^[ \t]*path: *'(.*)'", setting, flags=_FLAGS)
    settings = {_target(path): own for path, own in zip(parts[::2], parts[1::2], strict=True)}
    if len(settings) <= 1:
        percentiles = {
            "latency_p95_ms": number(_last(r"^[ \t]*95th *\|.*\|(.*)", span)),
            "latency_max_ms": number(_last(r"^[ \t]*max *\|.*\|(.*)", span)),
        }
        threads = len(tables[0][1]) or int(_find(r"thread count:\s*(\d+)", span) or 0)
        figures = shared | _text_figures(*([total] for total, _ in tables)) | percentiles
        yield next(iter(settings), ""), _text_test(setting, threads), figures
        return
    # Percentiles cannot be added up over the files of a target.
    for target, own in settings.items():
        rows = [[row for row in threads if _target(row["file"]) == target] for _, threads in tables]
        if not rows[0]:
            raise ValueError(f'the table "Total IO" has no line for {target}')
        yield target, _text_test(own, len(rows[0])), shared | _text_figures(*rows)


def _last(pattern: str, text: str) -> str | None:
    """The table for all files comes after those for each."""
    return [None, *re.findall(pattern, text, _FLAGS)][-1]


def _text_figures(total: list[Row], read: list[Row], write: list[Row]) -> Figures:
    def added(rows: list[Row], column: str) -> float:
        return sum(number(row[column]) or 0 for row in rows)

    ios = added(total, "i/os")
    waited = sum((number(row.get("avglat")) or 0) * (number(row["i/os"]) or 0) for row in total)
    return {
        "ios": ios,
        "bytes": added(total, "bytes"),
        "iops": added(total, "i/o per s"),
        "read_iops": added(read, "i/o per s"),
        "write_iops": added(write, "i/o per s"),
        "mb_per_s": added(total, "mb/s"),
        "read_mb_per_s": added(read, "mb/s"),
        "write_mb_per_s": added(write, "mb/s"),
        "latency_ms": round(waited / ios, 6) if waited else None,
    }


def _table(span: str, title: str) -> tuple[Row, list[Row]]:
    """The `total:` line and each thread's, by heading. Older releases write MB/s for the same unit."""
    table = span[start.end() :] if (start := re.search(rf"^[ \t]*{title}[ \t]*$", span, _FLAGS)) else ""
    line = (_find(r"^[ \t]*thread *\|(.*)", table) or "").lower().replace("mib/s", "mb/s")
    headings = [heading.strip() for heading in line.split("|")]
    cells = (_find(r"^[ \t]*total:(.*)", table) or "").split("|")
    total = dict(zip(headings, cells, strict=False))
    # The last heading is the file's, which a total lacks.
    if len(cells) < len(headings) - 1 or not total.keys() >= {"bytes", "i/os", "mb/s", "i/o per s"}:
        raise ValueError(f'it has no whole table "{title}"; the test failed, or the file is cut off')
    above = re.split(r"^[ \t]*total:", table, maxsplit=1, flags=_FLAGS)[0]
    threads = [line.split("|") for line in re.findall(r"^[ \t]*\d+ *\|(.*)", above, _FLAGS)]
    return total, [
        # The file's size follows its name.
        dict(zip(headings, own, strict=True)) | {"file": re.sub(r"\([^()]*\)\s*$", "", own[-1])}
        for own in threads
        if len(own) == len(headings)
    ]


def _text_test(setting: str, threads: int) -> str:
    """`threads` counts a thread once for each file that it uses."""
    block = re.search(r"block size: *([\d.]+) *([KMG]?)", setting, _FLAGS)
    kind = _find(r"performing (read|write) test", setting)
    reads = 100.0 * (kind.lower() == "read") if kind else number(_find(r"read/write ratio: *(\d+)", setting))
    random = number(_find(r"(\d+)% random", setting)) or 100.0 * ("using random" in setting.lower())
    each = _find(r"outstanding I/O operations.*: *(\d+)", setting)
    size = float(block[1]) * _SIZES[block[2].upper()] if block else None
    return disk_test(size, reads, random, int(each) * threads if each and threads else None)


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
                asked = settings[index].findall("Targets/Target") if index < len(settings) else []
                for target, test, figures in list(_xml_results(asked, span)):
                    source.add_result("diskspd", host, started, test, figures, target)
        except ValueError as error:
            source.bad_row(f"run {run_number}", error)


def _xml_results(settings: list[Element], span: Element) -> Iterator[tuple[str, str, Figures]]:
    seconds = number(span.findtext("TestTimeSeconds"))
    targets = defaultdict(list)
    for each in span.findall("Thread/Target"):
        targets[_target(each.findtext("Path", ""))].append(each)
    if not seconds or not targets:
        raise ValueError("a time span has no TestTimeSeconds or no Thread; the test did not finish")
    percentiles = {
        number(bucket.findtext("Percentile")): number(bucket.findtext("TotalMilliseconds"))
        for bucket in span.findall("Latency/Bucket")
    }
    overall = {
        "latency_ms": number(span.findtext("Latency/AverageTotalMilliseconds")),
        "latency_p95_ms": percentiles.get(95),
        "latency_max_ms": percentiles.get(100),
    }
    cpu = {"cpu_pct": number(span.findtext("CpuUtilization/Average/UsagePercent"))}
    for target, threads in targets.items():
        own = [each for each in settings if _target(each.findtext("Path", "")) == target] or settings
        figures = _xml_figures(threads, seconds) | cpu | (overall if len(targets) == 1 else {})
        yield target, _xml_test(own[0], len(threads)) if own else "", figures


def _xml_figures(threads: list[Element], seconds: float) -> Figures:
    def of(thread: Element, tag: str) -> float:
        return number(thread.findtext(tag)) or 0

    reads, writes, read_bytes, written_bytes = (
        sum(of(each, tag) for each in threads)
        for tag in ("ReadCount", "WriteCount", "ReadBytes", "WriteBytes")
    )
    waited = sum(
        of(each, "AverageLatencyMilliseconds") * (of(each, "ReadCount") + of(each, "WriteCount"))
        for each in threads
    )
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
        "latency_ms": waited / (reads + writes) if waited else None,
    }


def _xml_test(target: Element, threads: int) -> str:
    size, writes, random, each = (
        number(target.findtext(tag)) for tag in ("BlockSize", "WriteRatio", "RandomRatio", "RequestCount")
    )
    # RandomAccess is only a hint to the cache. Random holds the alignment of random I/O.
    random = random or 100.0 * (target.find("Random") is not None)
    return disk_test(size, 100 - (writes or 0), random, each * threads if each else None)
