"""A support bot: it routes a question, finds a help article and writes a reply."""

import math
import re
import tomllib
from collections import Counter
from difflib import get_close_matches
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from assay import graph, op

FIX_TYPOS = True
MIN_SCORE = 1.0

ORDER_NUMBER = re.compile(r"\bLK-?(\d{5})\b", re.IGNORECASE)
UPSET = re.compile(r"!!|\?\?|\b(ridiculous|unacceptable|furious|angry|worst|joke|fed up)\b", re.I)
FILLER = {"a", "an", "the", "my", "our", "your", "this", "that", "it", "them", "as", "been"}


class Article(NamedTuple):
    intent: str
    keywords: frozenset[str]
    answer: str


def load_articles() -> dict[str, Article]:
    with Path(__file__).with_name("knowledge.toml").open("rb") as file:
        intents = tomllib.load(file)
    return {
        topic: Article(intent, frozenset(entry["keywords"].split(", ")), entry["answer"])
        for intent, topics in intents.items()
        for topic, entry in topics.items()
    }


ARTICLES = load_articles()
USES = Counter(keyword for article in ARTICLES.values() for keyword in article.keywords)
VOCABULARY = {word for keyword in USES for word in keyword.split()}


@cache
def respell(word: str) -> str:
    if len(word) < 5 or word in VOCABULARY:
        return word
    similar = [known for known in VOCABULARY if known[0] == word[0]]
    return next(iter(get_close_matches(word, similar, n=1, cutoff=0.82)), word)


@op
def read_terms(question: str) -> list[str]:
    """The question's words, and each pair of neighbouring words."""
    words = [word for word in re.findall(r"[a-z']+", question.lower()) if word not in FILLER]
    if FIX_TYPOS:
        words = [respell(word) for word in words]
    return words + [" ".join(pair) for pair in pairwise(words)]


def score(article: Article, terms: list[str]) -> float:
    """A phrase says more than a word, and a long word more than a short one."""
    matched = sorted(article.keywords.intersection(terms))
    return sum(math.log(len(term)) / USES[term] for term in matched)


@op
def route(terms: list[str]) -> str:
    """The intent with the most evidence. Any sign of danger or fraud comes first."""
    evidence = Counter[str]()
    for article in ARTICLES.values():
        evidence[article.intent] = max(evidence[article.intent], score(article, terms))
    if evidence["urgent"]:
        return "urgent"
    [(intent, strength)] = evidence.most_common(1)
    return intent if strength >= MIN_SCORE else "other"


@op(type="tool")
def search_articles(intent: str, terms: list[str]) -> str:
    topics = [topic for topic, article in ARTICLES.items() if article.intent == intent]
    return max(topics, key=lambda topic: score(ARTICLES[topic], terms))


@op
def write_reply(question: str, topic: str) -> str:
    article = ARTICLES[topic]
    sorry = article.intent == "urgent" or UPSET.search(question)
    sentences = ["I am sorry about this." if sorry else "Thanks for getting in touch."]
    if order := ORDER_NUMBER.search(question):
        sentences.append(f"I have noted order LK-{order[1]}.")
    return " ".join([*sentences, article.answer])


@graph
def answer(question: str) -> dict[str, str]:
    terms = read_terms(question)
    intent = route(terms)
    topic = search_articles(intent, terms)
    return {"intent": intent, "article": topic, "reply": write_reply(question, topic)}
