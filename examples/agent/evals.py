from agent import agent

from assay import Eval, budget, contains, trajectory

orders = Eval(
    "orders",
    graph=agent,
    dataset="dataset:orders",
    evaluators=[
        contains(name="answer"),
        trajectory.tool_calls(mode="strict", args="exact", name="tools"),
        budget(llm_calls=3, cost_usd=0.01),
    ],
)
