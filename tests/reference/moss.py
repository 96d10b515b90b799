"""MOSS-Image, which the pinned diffusers lacks: its denoiser and sampling, as written here.

tests/parity/test_moss.py holds them to numbers that the makers' own code gave.
"""

import itertools
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers import ModelMixin  # diffusers looks for it in a component's module
from diffusers.configuration_utils import register_to_config
from diffusers.image_processor import VaeImageProcessor
from diffusers.loaders.peft import PeftAdapterMixin
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from reference import tiny_parts, vocabularies
from reference.flux3 import Flux3
from reference.replay import Trace
from reference.replay_families import Flow, Text

SKIPPED_BLOCK, MAX_TOKENS = 22, 512


def named(**parts: Any) -> Any:
    return nn.ModuleDict(parts)


def situ(gate: Tensor, up: Tensor) -> Tensor:
    return 100 * (gate / 4).tanh() * gate.sigmoid() * (up / 25).tanh()


class MOSSImageTransformer(ModelMixin, diffusers.ConfigMixin, PeftAdapterMixin):
    """Takes one sample at a time, as tokens, with the text before the image."""

    @register_to_config
    def __init__(
        self,
        dim: int = 3072,
        ffn_dim: int = 8192,
        num_heads: int = 24,
        num_layers: int = 42,
        text_dim: int = 4096,
        freq_dim: int = 256,
        latent_channels: int = 128,
        rope_base: float = 10000,
    ) -> None:
        super().__init__()

        def block(**layers: Any) -> Any:
            sizes = {"norm1": dim, "norm2": dim}
            sizes |= dict.fromkeys(["q_norm", "k_norm"], dim // num_heads)
            return named(**{key: nn.RMSNorm(size, 1e-6) for key, size in sizes.items()}, **layers)

        def linears(bias: bool, **sizes: tuple[int, int]) -> dict[str, Any]:
            return {key: nn.Linear(*size, bias) for key, size in sizes.items()}

        down, up = (ffn_dim, dim), (dim, ffn_dim)
        own = {"qkv": (dim, 3 * dim), "proj": (dim, dim), "ffn_gate": up, "ffn_up": up}
        joint = dict.fromkeys("qkvo", (dim, dim)) | {"ffn_up_gate": (dim, 2 * ffn_dim)}
        refiners = [block(**linears(True, **own, ffn_down=down)) for _ in range(2)]
        self.text_embedder = named(proj=nn.Linear(text_dim, dim), blocks=nn.ModuleList(refiners))
        self.layers = nn.ModuleList(
            block(proj=named(**linears(False, **joint, ffn_down=down))) for _ in range(num_layers)
        )
        self.video_embedder = nn.Linear(latent_channels, dim)
        self.time_embedding = nn.Sequential(
            nn.Linear(freq_dim, dim), nn.SiLU(), nn.Linear(dim, dim)
        )
        self.shared_block_modulation = nn.Linear(dim, 6 * dim)
        self.video_head_modulation = nn.Linear(dim, 2 * dim)
        self.final_norm_video = nn.RMSNorm(dim, 1e-6)
        self.final_linear_video = nn.Linear(dim, latent_channels, False)

    def rotations(self, length: int, rows: int, columns: int) -> Tensor:
        """[tokens, half a head], as complex numbers."""
        centred = [torch.arange(side) - (side - 1) / 2 for side in (rows, columns)]
        image = torch.cartesian_prod(torch.zeros(1), torch.tensor([float(length)]), *centred)
        text = functional.pad(torch.arange(length)[:, None], (1, 2))
        bands = self.config.dim // self.config.num_heads // 8
        frequencies = self.config.rope_base ** (-torch.arange(bands) / bands)
        return torch.exp(1j * (torch.cat([text, image])[..., None] * frequencies).flatten(1))

    def attend(self, block: Any, qkv: Any, rotations: Tensor) -> Tensor:
        def turned(heads: Tensor) -> Tensor:
            pairs = torch.complex(*heads.chunk(2, -1)) * rotations
            return torch.cat([pairs.real, pairs.imag], -1)

        q, k, v = (x.unflatten(1, (self.config.num_heads, -1)).transpose(0, 1) for x in qkv)
        q, k = turned(block.q_norm(q)), turned(block.k_norm(k))
        return functional.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)

    def forward(self, latents: Tensor, timestep: Tensor, text: Tensor, skip: int = -1) -> Tensor:
        """[1, channels, rows, columns], [1] and [1, tokens, width]."""
        length, half = text.shape[1], self.config.freq_dim // 2
        rotations = self.rotations(length, *latents.shape[2:])
        phases = timestep.double() / 10000 ** (torch.arange(half).double() / half)
        time = self.time_embedding(torch.cat([phases.cos(), phases.sin()]).float())

        x = self.text_embedder.proj(text[0])
        for block in self.text_embedder.blocks:
            qkv = block.qkv(block.norm1(x)).chunk(3, 1)
            x = x + block.proj(self.attend(block, qkv, rotations[:length]))
            h = block.norm2(x)
            x = x + block.ffn_down(situ(block.ffn_gate(h), block.ffn_up(h)))

        x = torch.cat([x, self.video_embedder(latents[0].flatten(1).T)])
        shifts, scales, gates = self.shared_block_modulation(time).view(2, 3, -1).unbind(1)
        for block in (block for index, block in enumerate(self.layers) if index != skip):
            h = torch.addcmul(shifts[0], block.norm1(x), 1 + scales[0])
            qkv = [block.proj[key](h) for key in "qkv"]
            x = x + gates[0] * block.proj.o(self.attend(block, qkv, rotations))
            h = torch.addcmul(shifts[1], block.norm2(x), 1 + scales[1])
            x = x + gates[1] * block.proj.ffn_down(
                situ(*block.proj.ffn_up_gate(h).chunk(2, 1)[::-1])
            )

        shift, scale = self.video_head_modulation(time).chunk(2)
        x = torch.addcmul(shift, self.final_norm_video(x[length:]), 1 + scale)
        return self.final_linear_video(x).T.reshape(latents.shape)


def sampling_sigmas(steps: int, shift: float) -> list[float]:
    spaced = torch.linspace(1, shift / (999 + shift), steps, dtype=torch.float64)
    return [*(shift / (shift - 1 + 1 / spaced)).round(decimals=3).tolist(), 0]


class MOSSImagePipeline(diffusers.DiffusionPipeline):
    """Only holds the networks."""

    def __init__(self, scheduler, vae, text_encoder, tokenizer, transformer):  # type: ignore[no-untyped-def]
        super().__init__()
        self.register_modules(scheduler=scheduler, vae=vae, text_encoder=text_encoder)
        self.register_modules(tokenizer=tokenizer, transformer=transformer)

    def load_lora_weights(self, path: Path, adapter_name: str) -> None:
        self.transformer.load_lora_adapter(
            load_file(path), "diffusion_model", adapter_name=adapter_name
        )


# Pipelines and configs are found by name there.
diffusers.MOSSImagePipeline = MOSSImagePipeline
diffusers.MOSSImageTransformer = MOSSImageTransformer


def build(_name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    settings = tiny_parts.decoder_settings(tokenizer, 5, 1e7, head_dim=16)
    settings |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    settings |= {"linear_key_head_dim": 12, "linear_value_head_dim": 12}
    settings["rope_parameters"] |= {"partial_rotary_factor": 0.25, "mrope_section": [1, 1, 0]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.Qwen3_5Config(text_config=settings, vision_config=vision)
    encoder = tiny_parts.randomise(transformers.Qwen3_5Model(config))
    for key, tensor in encoder.state_dict().items():
        if key.endswith("A_log"):  # so that some heads remember for long
            tensor.normal_(-2, 1)
        elif key.endswith("conv1d.weight"):
            tensor.normal_(0, 0.5)
        elif "norm" in key and "linear_attn" not in key:  # their gain is 1 + weight
            tensor -= 1

    transformer = MOSSImageTransformer(32, 40, 2, SKIPPED_BLOCK + 2, tiny_parts.TEXT_WIDTH)
    tiny_parts.randomise(transformer)
    vae = tiny_parts.randomise(diffusers.AutoencoderKLFlux2(**tiny_parts.VAE))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0)
    return MOSSImagePipeline(scheduler, vae, encoder, tokenizer, transformer)


class Moss(Flow):
    encode_image = Flux3.encode_image

    def encode_text(self, caption: str) -> Text:
        """Qwen3.5's chat template, with thinking on."""
        chat = f"<|im_start|>user\n{caption}<|im_end|>\n<|im_start|>assistant\n<think>\n"
        ids = self.pipeline.tokenizer(chat, return_tensors="pt").input_ids[:, :MAX_TOKENS]
        return Text(self.pipeline.text_encoder(ids, use_cache=False).last_hidden_state)

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        return self.denoiser(noisy, step["timesteps"], text.rows)

    @torch.no_grad()
    def sample(self, trace: Trace, prompt: str, negative: str = "") -> tuple[Tensor, Any]:
        sigmas = sampling_sigmas(int(trace.metadata["steps"]), self.pipeline.scheduler.config.shift)
        x, guidance, vae = (
            trace["noise"],
            float(trace.metadata["guidance_scale"]),
            self.pipeline.vae,
        )
        texts = self.encode_text(prompt).rows, self.encode_text(negative).rows
        for now, then in itertools.pairwise(sigmas):
            time = torch.tensor([1000 * now])
            wanted = self.denoiser(x, time, texts[0])
            unwanted = self.denoiser(x, time, texts[1], SKIPPED_BLOCK)
            x = x + (then - now) * torch.lerp(unwanted, wanted, guidance)

        spread = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
        raw = x * spread[:, None, None] + vae.bn.running_mean[:, None, None]
        pixels = vae.decode(functional.pixel_shuffle(raw, 2)).sample
        return x, VaeImageProcessor().postprocess(pixels)[0]
