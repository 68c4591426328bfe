"""Reference implementations of the papers' formulas, per fact, on float64 tables.

A function takes (subject, relation, target, time) tensors that broadcast, and returns the score
and the penalty. A relation >= relation_count is a reciprocal, whose target is the head.
"""

import numpy as np
import torch


def _to_triple(model, subject, relation, target):
    is_reciprocal = relation >= model.relation_count
    if model.settings.reciprocal:
        return subject, relation, target
    head, tail = torch.where(is_reciprocal, target, subject), torch.where(
        is_reciprocal, subject, target
    )
    return head, relation % model.relation_count, tail


def _compute_norm_penalty(model, *vectors):
    power = model.settings.penalty_power
    return model.settings.penalty * sum((v.abs() ** power).sum(-1) for v in vectors)


def score_distmult(model, tables, subject, relation, target, time):
    head, relation, tail = _to_triple(model, subject, relation, target)
    h, r, t = tables["entities"][head], tables["relations"][relation], tables["entities"][tail]
    return (h * r * t).sum(-1), _compute_norm_penalty(model, h, r, t)


def _encode_diachronic(model, rows, time):
    """Return the static and the temporal part of an entity's vector."""
    dates = time.numpy().astype("datetime64[D]")
    first_year = np.datetime64(model.axis.first, "D").item().year
    components = [(d.year - first_year, d.month, d.day) for d in dates.ravel().tolist()]
    components = torch.tensor(components).view(*time.shape, 3, 1)
    a, w, phi = rows[..., model.static_dim :].unflatten(-1, (3, 3, -1)).unbind(-3)
    return rows[..., : model.static_dim], (a * torch.sin(w * components + phi)).sum(-2)


def score_de_distmult(model, tables, subject, relation, target, time):
    head, relation, tail = _to_triple(model, subject, relation, target)
    h, t = (
        torch.cat(_encode_diachronic(model, tables["entities"][e], time), -1) for e in (head, tail)
    )
    r = tables["relations"][relation]
    return (h * r * t).sum(-1), _compute_norm_penalty(model, h, r, t)


def score_de_simple(model, tables, subject, relation, target, time):
    def split_roles(static, temporal):
        halves = zip(static.chunk(2, -1), temporal.chunk(2, -1), strict=True)
        return [torch.cat(pair, -1) for pair in halves]

    head, relation, tail = _to_triple(model, subject, relation, target)
    (h_as_head, h_as_tail), (t_as_head, t_as_tail) = (
        split_roles(*_encode_diachronic(model, tables["entities"][e], time)) for e in (head, tail)
    )
    rows = tables["relations"][relation]
    inverse, r = split_roles(rows[..., : model.static_dim], rows[..., model.static_dim :])
    score = (h_as_head * r * t_as_tail + t_as_head * inverse * h_as_tail).sum(-1) / 2
    return score, _compute_norm_penalty(
        model, h_as_head, h_as_tail, r, inverse, t_as_head, t_as_tail
    )


def score_atise(model, tables, subject, relation, target, time):
    tau = (((time - model.axis.first) // model.step + 1).double() / model.tick_count)[..., None]

    def compute_gaussian(rows):
        e, w, beta, omega, sigma, alpha = rows.split(model.settings.dim, -1)
        return e + alpha * w * tau + beta * torch.sin(omega * tau), sigma

    def compute_distance(head, relation, tail):
        delta, s, sigma = head[0] - tail[0] - relation[0], head[1] + tail[1], relation[1]
        return ((s + delta**2) / sigma + (sigma + delta**2) / s - 2).sum(-1) / 4

    h, t = compute_gaussian(tables["entities"][subject]), compute_gaussian(
        tables["entities"][target]
    )
    reciprocal = (relation + model.relation_count) % (2 * model.relation_count)
    r, inverse = compute_gaussian(tables["relations"][relation]), compute_gaussian(
        tables["relations"][reciprocal]
    )
    score = -model.settings.sharpness * (
        compute_distance(h, r, t) + compute_distance(t, inverse, h)
    )
    return score, _compute_norm_penalty(model, h[0], r[0], t[0])


def _to_complex(rows):
    return torch.complex(*rows.chunk(2, -1))


def score_tcomplex(model, tables, subject, relation, target, time):
    h, t = _to_complex(tables["entities"][subject]), _to_complex(tables["entities"][target])
    times = _to_complex(tables["times"])
    terms = [
        _to_complex(tables["relations"][relation]) * times[(time - model.axis.first) // model.step]
    ]
    if "static_relations" in tables:
        terms.append(_to_complex(tables["static_relations"][relation]))
    score = sum((h * m * t.conj()).real.sum(-1) for m in terms)
    cubes = sum((factor.abs() ** 3).sum(-1) for m in terms for factor in (h, m, t))
    return score, model.settings.penalty * cubes


def compute_shared_penalty(model, tables):
    if "times" not in tables:
        return 0.0
    differences = _to_complex(tables["times"]).diff(dim=0)
    return model.settings.time_penalty * (differences.abs() ** 3).sum(-1).mean()


FORMULAS = {
    "distmult": score_distmult,
    "de-distmult": score_de_distmult,
    "de-simple": score_de_simple,
    "atise": score_atise,
    "tcomplex": score_tcomplex,
    "tntcomplex": score_tcomplex,
}
