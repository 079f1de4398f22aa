"""Answers a question from documents and cites them: forevec finds the passages, an LLM reads them.

usage: python examples/rag.py [QUESTION [FILE_OR_DIRECTORY [LLM]]]

It needs the extra `langchain`, Transformers and PyTorch. Any LangChain chat model can replace
`generate_answer`.
"""

import argparse
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import PromptTemplate
from transformers import GenerationConfig, pipeline

from forevec import Index, Reranker

MIN_RELEVANCE = 0.001

parser = argparse.ArgumentParser()
parser.add_argument("question", nargs="?", default="How long does a refund take?")
parser.add_argument("path", nargs="?", type=Path, default=Path(__file__).with_name("handbook"))
parser.add_argument("llm", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
arguments = parser.parse_args()


def format_citation(document: Document) -> str:
    metadata = document.metadata
    if "start_line" not in metadata:
        return f"{metadata['source']}, row {document.id}"
    location = f"{metadata['source']}:{metadata['start_line']}-{metadata['end_line']}"
    return f"{location} {metadata.get('heading', '')}".rstrip()


def generate_answer(prompt: PromptValue) -> str:
    generator = pipeline("text-generation", arguments.llm, dtype="float32")
    chat = [{"role": "user", "content": prompt.to_string()}]
    config = GenerationConfig(max_new_tokens=40, do_sample=False)
    [response] = generator(chat, generation_config=config)
    return str(response["generated_text"][-1]["content"])


index = Index(f"{arguments.path.resolve().stem}.db")
index.add_files(arguments.path)  # A second run embeds only what has changed.
retriever = index.as_retriever(k=3, passages=True, reranker=Reranker(), min_score=MIN_RELEVANCE)
sources = dict(enumerate(retriever.invoke(arguments.question), start=1))

if sources:
    passages = "\n".join(f"[{number}] {source.page_content}" for number, source in sources.items())
    template = "{passages}\n\nAnswer briefly from these texts: {question}"
    chain = PromptTemplate.from_template(template) | generate_answer
    print(chain.invoke({"passages": passages, "question": arguments.question}))
    print("\nSources:")
    for number, source in sources.items():
        print(f"[{number}] {format_citation(source)}")
else:
    print("The documents do not answer this question.")
