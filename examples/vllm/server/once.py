"""Starts vLLM as the server will, and answers one prompt. Use your own model and settings."""

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    model = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", max_model_len=512, max_num_seqs=4)
    (answer,) = model.generate("A GPU is", SamplingParams(max_tokens=4, temperature=0))
    print(answer.outputs[0].text)
