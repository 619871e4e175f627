import sys

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.openai_like import OpenAILikeEmbedding

embedder = OpenAILikeEmbedding(model_name="smol", api_base=sys.argv[1], api_key="unused")
texts = ["The night train leaves at nine.", "Sea water is salty.", "Bread needs yeast to rise."]
index = VectorStoreIndex.from_documents([Document(text=text) for text in texts], embed_model=embedder)
for question, expected in zip(["When does the sleeper depart?", "How does the ocean taste?"], texts, strict=False):
    (best,) = index.as_retriever(similarity_top_k=1).retrieve(question)
    assert best.text == expected, (question, best.text)
