"""What the model calls of a run have used, and which models made them."""

from msgspec.structs import replace

from assay.core.conversations import Dialogue
from assay.core.experiments import Cost, Fingerprint
from assay.core.spans import Usage
from assay.core.trials import Trial, Verdict


class Spending:
    """Running totals: the system's, a simulated user's, and each judge's by name."""

    def __init__(self) -> None:
        self.system = Usage()
        self.system_models: set[str] = set()
        self.system_endpoints: set[str] = set()
        self.replaced_usd = 0.0
        """The part of the system's cost that went on attempts which were run again."""
        self.user = Usage()
        self.user_ms = 0.0
        self.judges: dict[str, Usage] = {}
        self.judge_models: dict[str, set[str]] = {}
        self.cache_hits: dict[str, int] = {}
        self._fruitless_usd: dict[tuple[str, int], float] = {}

    @property
    def cost(self) -> Cost:
        system, judges = self.system, sum(self.judges.values(), Usage())
        return Cost(
            # A target that showed no model call may still have made some, so its cost is unknown.
            system_usd=system.spent_usd if system.calls else None,
            judges_usd=judges.spent_usd,
            system=system,
            judges=judges,
            user_usd=self.user.spent_usd,
            user=self.user,
            user_ms=round(self.user_ms, 3),
        )

    def with_seen(self, fingerprint: Fingerprint) -> Fingerprint:
        """The fingerprint, with the models and endpoints that the system's calls showed."""
        known = fingerprint.endpoints
        return replace(
            fingerprint,
            models=tuple(sorted({*fingerprint.models, *self.system_models})),
            endpoints=None if known is None else tuple(sorted({*known, *self.system_endpoints})),
        )

    def add_system(self, trial: Trial, usage: Usage) -> None:
        self.system += usage
        self.system_models.update(span.model for span in trial.spans if span.model)
        self.system_endpoints.update(span.endpoint for span in trial.spans if span.endpoint)
        if not trial.checks and usage.priced_usd:
            self._fruitless_usd[trial.case, trial.repeat] = usage.priced_usd

    def add_discarded(self, usage: Usage) -> None:
        """The system's, in a trial that is no part of the results."""
        self.system += usage
        self.replaced_usd += usage.priced_usd

    def add_user(self, dialogue: Dialogue) -> None:
        self.user += dialogue.user_usage or Usage()
        self.user_ms += dialogue.user_ms

    def add_judgement(self, judge: str, verdict: Verdict) -> None:
        self.judges[judge] = self.judges.get(judge, Usage()) + (verdict.usage or Usage())
        self.cache_hits[judge] = self.cache_hits.get(judge, 0) + verdict.cached
        models = self.judge_models.setdefault(judge, set())
        models.update(span.model for span in verdict.spans if span.model)

    def note_retry(self, trial: Trial) -> None:
        """The earlier attempt's money stays spent, but no longer counts as this trial's."""
        self.replaced_usd += self._fruitless_usd.pop((trial.case, trial.repeat), 0.0)
