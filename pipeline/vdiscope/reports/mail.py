"""A report as a mail: HTML with attached charts, a plain-text part, and CSV files."""

import csv
import io
import quopri
from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, make_msgid, parseaddr

from vdiscope.display import counted, spreadsheet_text
from vdiscope.periods import now
from vdiscope.reports import charts
from vdiscope.reports.document import Plot, Report, Table, one_line
from vdiscope.reports.rendering import templates

# Gmail cuts off a message whose HTML passes 102 KB. This is its size as it is sent.
_MOST_HTML_BYTES = 95_000
# Not every server takes 8-bit text.
_POLICY = SMTP.clone(cte_type="7bit")


def compose(report: Report, sender: str, recipients: list[str]) -> EmailMessage:
    domain = parseaddr(sender)[1].rpartition("@")[2]
    message = EmailMessage(_POLICY)
    message["Subject"] = subject(report)
    message["From"] = sender
    message["To"] = ", ".join(recipients)
    message["Date"] = format_datetime(now())
    message["Message-ID"] = make_msgid(domain=domain)
    # Keeps out-of-office replies away (RFC 3834).
    message["Auto-Submitted"] = "auto-generated"
    for most in (8, 4, 2, 1):
        html, plots = _render("mail.html", report, most, domain)
        if len(quopri.encodestring(html.encode())) <= _MOST_HTML_BYTES:
            break
    message.set_content(_render("mail.txt", report, most, domain)[0])
    message.add_alternative(html, subtype="html", cte="quoted-printable")
    _, rich = message.iter_parts()
    assert isinstance(rich, EmailMessage)
    for number, (name, plot) in enumerate(plots.items(), start=1):
        rich.add_related(
            charts.png(plot),
            "image",
            "png",
            cid=f"<{name}>",
            disposition="inline",
            filename=f"chart-{number}.png",
        )
    tables = [*report.attachments, *(table for section in report.sections for table in section.tables)]
    for table in tables:
        if table.file and table.rows:
            message.add_attachment(
                _csv(table, report), "text", "csv", filename=f"{table.file}.csv", params={"charset": "utf-8"}
            )
    return message


def title_line(report: Report) -> str:
    return one_line(f"{'[Simulated] ' * report.simulated}{report.title}: {report.verdict.headline}", 200)


def subject(report: Report) -> str:
    # "=?" starts an encoded word, by which a name could stand for any other text.
    return title_line(report).replace("=?", "= ?")


def _render(template: str, report: Report, most: int, domain: str) -> tuple[str, dict[str, Plot]]:
    """`most` limits the rows, the incidents and the length of texts. Also gives the plots, by content id."""
    plots: dict[str, Plot] = {}

    def attach(plot: Plot) -> str:
        name = f"chart-{len(plots) + 1}@{domain}"
        plots[name] = plot
        return name

    sections = [section for section in report.sections if section and not section.page_only]
    text = templates().get_template(template)
    return text.render(
        report=report,
        sections=sections,
        most=most,
        most_plots=min(most, 3),
        attach=attach,
        left_out=_left_out,
    ), plots


def _left_out(table: Table, most: int) -> str:
    if len(table.rows) <= most:
        return ""
    where = f"{table.file}.csv" if table.file else "The page from `vdiscope report`"
    return f"{where} has {counted(len(table.rows) - most, 'more row')}. "


def _csv(table: Table, report: Report) -> bytes:
    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(report.clock.zone).isoformat(" ", "seconds")
        return spreadsheet_text(value)

    text = io.StringIO()
    # With all text quoted, a semicolon in a name cannot start a cell in a spreadsheet that splits there.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(spreadsheet_text, table.headings))
    writer.writerows([cell(row[name]) for name in table.headings] for row in table.rows)
    # The byte order mark is how Excel knows UTF-8.
    return text.getvalue().encode("utf-8-sig")
