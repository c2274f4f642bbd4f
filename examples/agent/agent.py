"""An agent that looks up and refunds orders. Its tools and its model calls are traced."""

import json

from stand_in import decide

from assay import FakeModel, graph, op

MAX_TURNS = 6
POLICY = "Look an order up before you act on it. Refund only orders that were delivered."
ORDERS = {
    "A100": {"status": "delivered", "total": 24.0},
    "A101": {"status": "shipped", "total": 60.0},
    "A102": {"status": "delivered", "total": 9.5},
}

# For a real model, use llm("llm:agent") and name it in assay.toml.
model = FakeModel(decide)


@op(type="tool")
def find_order(order_id: str) -> dict:
    """Get an order's status and total."""
    return ORDERS.get(order_id, {"status": "unknown"})


@op(type="tool")
def refund(order_id: str) -> dict:
    """Pay an order's total back to the customer."""
    return {"refunded": ORDERS.get(order_id, {}).get("total", 0)}


TOOLS = {tool.__name__: tool for tool in (find_order, refund)}
TAKES_AN_ORDER = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
TOOL_SCHEMAS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": TAKES_AN_ORDER},
    }
    for name, tool in TOOLS.items()
]


@graph
async def agent(question: str) -> str:
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": question}]
    for _ in range(MAX_TURNS):
        reply = await model.chat(messages, tools=TOOL_SCHEMAS)
        if not reply.tool_calls:
            return reply.text
        messages.append(reply.message)
        for call in reply.tool_calls:
            result = json.dumps(TOOLS[call.name](**call.args))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not finish that, so a colleague will take over."
