"""An encoder and a decoder of pre-norm Transformer layers. Tokens are [sentence, place].

`nn.Transformer` keeps no keys and values between the steps of decoding, so an evaluation would cost
a good part of an epoch.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from ringway._bench.tasks.subwords import END, PAD, START

_HEADS = 4
_LONGEST_WAVE = 10_000


class Shape(NamedTuple):
    layers: int
    """Of the encoder, and again of the decoder."""
    width: int
    inner: int
    drop: float


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, values: Tensor, keys_values: Tensor, visible: Tensor | None) -> Tensor:
        parts = self.query(values), *keys_values.chunk(2, dim=2)
        query, key, value = (part.unflatten(2, (_HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = scaled_dot_product_attention(query, key, value, attn_mask=visible)
        output: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return output


class Source(NamedTuple):
    """What a layer of the decoder sees of the encoder."""

    keys_values: Tensor
    visible: Tensor


class Layer(nn.Module):
    def __init__(self, shape: Shape, *, decodes: bool) -> None:
        super().__init__()
        _, width, inner, drop = shape
        self.own_norm, self.own = nn.LayerNorm(width), Attention(width)
        if decodes:
            self.across_norm, self.across = nn.LayerNorm(width), Attention(width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.drop = nn.Dropout(drop)

    def forward(
        self,
        values: Tensor,
        visible: Tensor | None,
        source: Source | None = None,
        past: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Also returns the keys and values so far, which are the next step's `past`."""
        normed = self.own_norm(values)
        seen = self.own.key_value(normed)
        if past is not None:
            seen = torch.cat([past, seen], dim=1)
        values = values + self.drop(self.own(normed, seen, visible))
        if source is not None:
            values = values + self.drop(self.across(self.across_norm(values), *source))
        return values + self.drop(self.feed(values)), seen


class Translator(nn.Module):
    """Both languages and the output share one embedding."""

    def __init__(self, pieces: int, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(pieces, shape.width)
        nn.init.normal_(self.embedding.weight, std=shape.width**-0.5)
        self.drop = nn.Dropout(shape.drop)
        self.encoder = nn.ModuleList(Layer(shape, decodes=False) for _ in range(shape.layers))
        self.encoder_norm = nn.LayerNorm(shape.width)
        self.decoder = nn.ModuleList(Layer(shape, decodes=True) for _ in range(shape.layers))
        self.decoder_norm = nn.LayerNorm(shape.width)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The logits of the token after each of `target`."""
        sources = self._encode(source)
        places = torch.arange(target.shape[1], device=target.device)
        values, visible = self._embed(target, 0), places[:, None] >= places
        for layer, seen in zip(self.decoder, sources, strict=True):
            values, _ = layer(values, visible, seen)
        return self._logits(values)

    def translate(self, source: Tensor, limit: int) -> Tensor:
        """The likeliest token at each place, until every sentence has had an `END`."""
        sources = self._encode(source)
        tokens = [torch.full_like(source[:, :1], START)]
        pasts: list[Tensor | None] = [None] * len(sources)
        ended = tokens[0] == END
        while len(tokens) <= limit and not ended.all():
            values = self._embed(tokens[-1], len(tokens) - 1)
            for number, layer in enumerate(self.decoder):
                values, pasts[number] = layer(values, None, sources[number], pasts[number])
            tokens.append(self._logits(values).argmax(dim=2))
            ended = ended | (tokens[-1] == END)
        return torch.cat(tokens[1:], dim=1)

    def _encode(self, source: Tensor) -> list[Source]:
        values, visible = self._embed(source, 0), (source != PAD)[:, None, None]
        for layer in self.encoder:
            values, _ = layer(values, visible)
        values = self.encoder_norm(values)
        projections = (layer.get_submodule("across.key_value") for layer in self.decoder)
        return [Source(project(values), visible) for project in projections]

    def _embed(self, tokens: Tensor, first: int) -> Tensor:
        width, device = self.embedding.embedding_dim, tokens.device
        places = torch.arange(first, first + tokens.shape[1], device=device)
        rates = torch.exp(
            torch.arange(0, width, 2, device=device) * -math.log(_LONGEST_WAVE) / width
        )
        angles = places[:, None] * rates
        waves = torch.cat([angles.sin(), angles.cos()], dim=1)
        embedded: Tensor = self.drop(self.embedding(tokens) * math.sqrt(width) + waves)
        return embedded

    def _logits(self, values: Tensor) -> Tensor:
        return linear(self.decoder_norm(values), self.embedding.weight)
