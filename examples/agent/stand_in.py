"""Rules that play the model's part, so that the example needs no key."""

import json
import re

from assay.models import ToolRequest

LOOK_FIRST = True


def decide(messages: list[dict]) -> str | ToolRequest:
    question = messages[1]["content"]
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    order = re.search(r"\bA\d{3}\b", question.upper())
    if order is None:
        return "What is your order number?"
    wants_refund = re.search(r"refund|money back", question, re.IGNORECASE)
    args = {"order_id": order[0]}
    if not results:
        return ToolRequest("refund" if wants_refund and not LOOK_FIRST else "find_order", args)
    if "refunded" in results[-1]:
        return f"I have refunded ${results[-1]['refunded']:.2f}."
    status = results[-1]["status"]
    if wants_refund and status == "delivered":
        return ToolRequest("refund", args)
    if status == "unknown":
        return f"I cannot find order {order[0]}."
    return f"Order {order[0]} has been {status}."
