"""Packages that use onnxruntime, unchanged, give the same answers on ge_core."""

import numpy as np

from tests import assets
from tests.onnx.swapping import same_answer

TOKENIZER_HASHES = {
    "config.json": "7135149f7cffa1a573466c6e4d8423ed73b62fd2332c575bf738a0d033f70df7",
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    "tokenizer_config.json": "9261e7d79b44c8195c1cada2b453e55b00aeb81e907a6664974b4d7776172ab3",
    "special_tokens_map.json": "b6d346be366a7d1d48332dbc9fdf3bf8960b5d879522b7799ddba59e76237ee3",
}
VOICE_HASH = "141d612cc0a95ed7efc1ca936b845c2364967f2e9217c5dbfcf69fc4d6c65860"


def test_silero_vad():
    program = """
        import wave, torch, silero_vad
        with wave.open(sys.argv[1]) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        audio, answer = torch.from_numpy(samples / np.float32(32768)), []
        for opset, rate in [(16, 16000), (16, 8000), (15, 16000)]:
            model = silero_vad.load_silero_vad(onnx=True, opset_version=opset)
            heard = audio[:: 16000 // rate]
            answer.append((
                silero_vad.get_speech_timestamps(heard, model, sampling_rate=rate),
                model.audio_forward(heard.reshape(2, -1), rate).numpy(),
            ))
    """
    for turns, probabilities in same_answer(program, assets.speech_file()):
        assert len(turns) > 1 and probabilities.min() < 0.1 < 0.9 < probabilities.max()


def test_piper():
    name = "en_US-ljspeech-medium.onnx.json"
    member = f"en/en_US/ljspeech/medium/{name}"
    config = assets.hub_file("rhasspy/piper-voices", member, name, VOICE_HASH)
    program = """
        from piper import PiperVoice, SynthesisConfig
        voice = PiperVoice.load(*sys.argv[1:], include_alignments=True)
        quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # the generators differ
        text = "The rainbow is a division of white light. It has many colours."
        chunks = voice.synthesize(text, quiet, include_alignments=True)
        answer = [(chunk.audio_float_array, chunk.phoneme_id_samples) for chunk in chunks]
        assert np.isfinite(next(iter(voice.synthesize("With noise."))).audio_float_array).all()
    """
    sentences = same_answer(program, assets.piper(), config, tolerance=2e-3)
    assert len(sentences) == 2
    for audio, durations in sentences:
        assert len(audio) == durations.sum() > 20_000 and audio.std() > 0.05


def test_fastembed(tmp_path):
    (tmp_path / "model.onnx").symlink_to(assets.minilm())
    for name, digest in TOKENIZER_HASHES.items():
        source = assets.hub_file("Xenova/all-MiniLM-L6-v2", name, f"MiniLM-{name}", digest)
        (tmp_path / name).symlink_to(source)
    program = """
        from fastembed import TextEmbedding
        from fastembed.postprocess.smve import TopKProjection
        model = TextEmbedding(
            "sentence-transformers/all-MiniLM-L6-v2", "cache", specific_model_path=sys.argv[1]
        )
        texts = ["A cat sat on the mat.", "The kitten lay on a rug.", "Rates rose again. " * 30]
        vectors = np.stack([*model.embed(texts, batch_size=2), *model.query_embed("cats")])
        # This one writes a model of its own.
        values, _ = TopKProjection.run(vectors.astype("f"), np.eye(384, dtype="f"), 5, 1)
        answer = vectors, np.sort(values)
    """
    (cat, kitten, rates, _), _ = same_answer(program, tmp_path)
    assert cat @ kitten > 0.4 > cat @ rates and np.isclose(cat @ cat, 1)


def test_rapidocr():
    program = """
        from PIL import Image, ImageDraw, ImageFont
        from rapidocr_onnxruntime import RapidOCR
        image, font = Image.new("RGB", (480, 200), "white"), ImageFont.load_default(40)
        ImageDraw.Draw(image).text((20, 30), "Dataflow\\n2468", "black", font, spacing=40)
        answer = RapidOCR()(np.asarray(image))[0]
    """
    assert [text for _, text, _ in same_answer(program, tolerance=1e-3)] == ["Dataflow", "2468"]
