"""How a model that went on from another compares with that one, and with one trained afresh."""

from __future__ import annotations

from ...models.format.card import Card
from ..data.description import titles
from .page import number

_KEPT = {
    "updated": "The updated model is kept, because neither of the others is clearly better.",
    "unchanged": "The start model is kept as it was, with error bars that are calibrated anew.",
    "fresh": "The fresh model is kept, because the start model does not help on these labels.",
}


def start_verdicts(card: Card) -> list[str]:
    """Return a paragraph on the three models, or nothing if this one had no start."""
    if not (start := card.training and card.training.start):
        return []
    measures = {"the Brier score": (0, "brier")}
    if not card.classes:
        measures = {f"the CRPS of {own}": (n, "crps") for n, own in enumerate(titles(card.targets))}
    sentences = []
    for measure, (index, key) in measures.items():
        own = {name: number(scores[index][key]) for name, scores in start.scores.items()}
        sentences.append(
            f"On the new labels that were held out, {measure} is {own['unchanged']} for {start.model} "
            f"as it was, {own['updated']} after updating it, and {own['fresh']} for a fresh model."
        )
    return [f"{' '.join(sentences)} Lower is better. {_KEPT[start.kept]}"]
