"""An OpenTelemetry span for each command, made from aiochild's log records."""

import logging
import time

import anyio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import aiochild

tracer = trace.get_tracer("commands")


class SpanHandler(logging.Handler):
    """A record is made in the caller's context, so the caller's span becomes the parent."""

    def emit(self, record):
        if facts := getattr(record, "aiochild", None):  # Only the record of an exit has it.
            began = time.time_ns() - int(facts["duration"] * 1e9)
            span = tracer.start_span(facts["command"][0], start_time=began)
            span.set_attribute("process.pid", facts["pid"])
            if facts["returncode"] is not None:
                span.set_attribute("process.exit.code", facts["returncode"])
            if not facts["ok"]:
                span.set_status(trace.StatusCode.ERROR, record.getMessage())
            span.end()


async def main():
    with tracer.start_as_current_span("build"):
        await aiochild.run(["true"])
        await aiochild.run(["false"], check=False)


def one_line(span):
    return f"{span.name} {span.status.status_code.name} {'child' if span.parent else 'root'}\n"


if __name__ == "__main__":
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=one_line)))
    logger = logging.getLogger("aiochild")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(SpanHandler())
    anyio.run(main)
