from bot import answer

from assay import Eval, Gate, contains, exact, skip


def names_the_order(output, row):
    if "order" not in row:
        return skip("The customer gave no order number.")
    return {"passed": row["order"] in output["reply"], "reason": f"looked for {row['order']}"}


def fits_a_chat_bubble(output):
    return len(output["reply"]) <= 240


replies = Eval(
    "replies",
    graph=answer,
    dataset="dataset:replies",
    evaluators=[
        exact("intent", name="intent"),
        exact("article", name="article"),
        contains(field="reply", name="key_fact"),
        names_the_order,
        fits_a_chat_bubble,
    ],
    files="knowledge.toml",
    gate=Gate(threshold=0.9, tolerance=0.03),
)
