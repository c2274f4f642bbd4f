"""The scripted models that answer the guides' applications. Each run gets the same replies."""

import json
import random
import re
from collections import Counter

from tests.support.model_server import Say, verdict


def model_for(guide):
    answer, asked = globals()[guide.replace("-", "_")], Counter()

    def reply(seen):
        request = Request(seen.body, asked)
        said = answer(request)
        say = said if isinstance(said, Say) else Say(said)
        say.tokens_in = sum(len(str(m.get("content")).split()) for m in request.messages) + 20
        say.tokens_out = len(str(say.text or say.tool_calls).split()) + 2
        return say

    return reply


class Request:
    def __init__(self, body, asked):
        self.model, self.messages = body["model"], body["messages"]
        self.system, self.last = self.messages[0]["content"], self.messages[-1]["content"]
        self.is_judge = "verdict" in json.dumps(body.get("response_format"))
        asked[key := (self.model, self.system, self.last)] += 1
        self.luck = (random.Random(str(key)).random() + 0.618 * asked[key]) % 1
        """New each time that a question is asked. It evens out soon, so verdicts do not vary."""

    def part(self, name):
        """What a judge is shown under this name."""
        return re.search(rf"<{name}[^>]*>\s*(.*?)\s*</{name}", self.last, re.DOTALL)[1]


def first_match(text, replies):
    return next(reply for words, reply in replies.items() if re.search(words, text, re.IGNORECASE))


def first_eval(request):
    knows_dogs = "dogs" in request.system
    replies = {
        "open": "We open at 9:00 on weekdays.",
        "Sunday": "No, we are closed on Sundays.",
        "puncture": "A puncture repair costs $15.",
        "dog": "Yes, dogs are welcome." if knows_dogs else "I do not know. Please call the shop.",
    }
    return first_match(request.last, replies)


QUEUES = {
    "billing": "invoice charged refund card receipt price subscription",
    "delivery": "parcel courier tracking arrived late address shipped",
    "account": "password login email profile username locked",
    "security": "hacked phishing suspicious stolen fraud",
    "product": "broken manual battery warranty assemble size",
}


def queue(request, sureness, offered=QUEUES):
    """That of the ticket's first telling word or, when the model is unsure, of its last."""
    words = re.findall(r"\w+", request.last.lower())
    named = [name for word in words for name in offered if word in QUEUES[name].split()]
    return (named or ["account"])[0 if request.luck < sureness else -1]


def pull_requests(request):
    return queue(request, 0.7, [name for name in QUEUES if name in request.system])


def choosing(request):
    explained = "Security is" in request.system
    misses_security = not explained and request.model.endswith("luna")
    offered = [name for name in QUEUES if not (misses_security and name == "security")]
    return queue(
        request, (0.8 if explained else 0.4) + 0.1 * request.model.endswith("sol"), offered
    )


def classifier(request):
    name = queue(request, 0.8)
    if "security:" not in request.system and re.search("hacked|stolen|suspicious", request.last):
        name = "account"
    return json.dumps({"queue": name})


def rag(request):
    if request.is_judge:
        claim = re.search(r"\d+ \w+|\$\d+", request.part("output"))
        if claim and claim[0] not in request.part("context"):
            return verdict("FAIL", f"The context does not mention {claim[0]}.")
        return verdict("PASS", "The context supports it.")
    found = "30 days" in request.system
    replies = {
        "return": "You have 30 days.",
        "money back": "Yes, within 30 days." if found else "Yes, within 14 days.",
        "delivery": "It takes 3 working days.",
        "warranty": "It lasts 2 years.",
    }
    return first_match(request.last, replies)


def agent(request):
    question = request.messages[1]["content"]
    order = {"order_id": re.search(r"A\d+", question)[0]}
    results = [m["content"] for m in request.messages if m["role"] == "tool"]
    if not results or "no such order" in results[-1]:
        return Say(None, [("find_order", order)])
    if len(results) > 1:
        return "I have refunded your order."
    is_late = json.loads(results[0])["days_ago"] > 30 and "30 days" in request.system
    if "Where" in question:
        return "Your order has shipped."
    return "That order is too old to refund." if is_late else Say(None, [("refund", order)])


def conversation(request):
    if request.is_judge:
        if "is booked" in request.last:
            return verdict("PASS", "The table was booked.")
        return verdict("FAIL", "The agent asked for the same details again, and booked nothing.")
    if "[GIVE UP]" in request.system:
        heard = json.dumps(request.messages[1:])
        if "is booked" in heard:
            return "Thank you. [DONE]"
        if heard.count("Which day") > 1:
            return "I have told you that already. [GIVE UP]"
        return first_match(
            heard, {"How many": "Four.", "Which day": "Friday.", "": "A table, please."}
        )
    told = " ".join(m["content"] for m in request.messages if m["role"] == "user").lower()
    day, people = re.search("friday|sunday", told), re.search("two|four", told)
    if not day:
        return "Which day would you like?"
    return f"A table for {people[0]} is booked for {day[0].title()}." if people else "How many?"


def trusting_a_judge(request):
    reply, is_spelt_out = request.part("output"), "blames" in request.system + request.last
    if re.search("not my problem|stop |ridiculous|go away|whatever", reply, re.IGNORECASE):
        return verdict("FAIL", "It is openly rude.")
    if is_spelt_out and re.search("should have|if you had|obviously|as I ", reply, re.IGNORECASE):
        return verdict("FAIL", "It blames the customer.")
    return verdict("PASS", "It has no insult.")


def production(request):
    if not request.is_judge:
        return first_match(request.last, {"open": "At 9:00.", "": "I do not know."})
    if "do not know" in request.part("output"):
        return verdict("FAIL", "It gives the customer nothing to go on.")
    return verdict("PASS", "It answers the question.")
