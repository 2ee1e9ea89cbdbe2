"""Adapters that are right or wrong in the forms that a result may take. Those for experts are for one rank."""

import threading

import numpy as np


class SumsWeights:
    sums_weights = True

    def __init__(self, context):
        pass

    def dispatch(self, tokens, ids, weights, scales, shape):
        self.tokens, self.routed = len(tokens), (ids >= 0).any(1)
        return tokens[self.routed], ids[self.routed], weights[self.routed], None, self.routed.sum()

    def spread(self, rows):
        result = np.zeros((self.tokens, rows.shape[1]), rows.dtype)
        result[self.routed] = rows
        return result

    def combine(self, rows, weights):
        return self.spread(rows), self.spread(weights)


class DoublesWeights(SumsWeights):
    def combine(self, rows, weights):
        return super().combine(rows, 2 * weights)


class DoesNotMask(SumsWeights):
    """An absent choice keeps its weight, where the adapter has promised 0."""

    returned_ids = "masked"


class Pads:
    contract = "per-expert"

    def __init__(self, context):
        pass

    def dispatch(self, tokens, ids, weights, scales, shape):
        self.weights = weights
        self.chosen = [np.nonzero(ids == expert) for expert in range(shape.experts_per_rank)]
        padded = np.zeros((shape.experts_per_rank, shape.max_tokens, shape.hidden), tokens.dtype)
        for rows, (picked, _) in zip(padded, self.chosen):
            rows[: len(picked)] = tokens[picked]
        return padded, None, None, None, np.array([len(picked) for picked, _ in self.chosen], np.int32)

    def combine(self, padded):
        result = np.zeros((len(self.weights), padded.shape[2]), padded.dtype)
        for rows, chosen in zip(padded, self.chosen):
            result[chosen[0]] += rows[: len(chosen[0])] * self.weights[chosen][:, None]
        return result


class Undercounts(Pads):
    def dispatch(self, *arguments):
        *planes, counts = super().dispatch(*arguments)
        return *planes, np.maximum(counts - 1, 0)


class Stalls:
    """One process for all ranks, whose devices never finish."""

    arrays = "mesh"

    def __init__(self, context):
        self.is_queued = False

    def upload(self, shards):
        return shards

    download = upload

    def all_gather(self, x):
        self.is_queued = True

    def synchronise(self):
        if self.is_queued:
            threading.Event().wait()
