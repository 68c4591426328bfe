"""The `recurrence` model, which ranks by the facts nearest to a query in the graph and in time."""

from tkgdist.models.recurrence.model import Recurrence

__all__ = ["Recurrence"]
