"""Runs a function as the runner runs a target, and gives back its trace."""

import asyncio
import contextvars
import json
import time

from assay import TraceView
from assay.core.spans import Usage
from assay.tracing import record_model_call, watching
from assay.tracing.capture import Capture


def spans_of(target, *args):
    def trial():
        capture = Capture("case", 0)
        output = target(*args)
        return capture.finish(asyncio.run(output) if asyncio.iscoroutine(output) else output)

    with watching():
        return contextvars.copy_context().run(trial)


def trace_of(target, *args):
    return TraceView(spans_of(target, *args))


def asks(*calls):
    """An assistant message that asks for each (id, name, arguments)."""
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": call_id,
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": args if isinstance(args, str) else json.dumps(args),
                },
            }
            for call_id, name, args in calls
        ],
    }


def answers(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def says(text):
    return {"role": "assistant", "content": text}


def model_call(reply, messages=(), **usage):
    record_model_call(
        name="bot",
        model="m-1.5",
        provider="test",
        start=time.time(),
        duration_ms=0.0,
        inputs={"messages": list(messages)},
        outputs=reply,
        usage=Usage(calls=1, **usage),
    )
    return reply
