# Ollama's client
local_ports: [11434]
env: [OLLAMA_HOST]
provider: {passed_as: OLLAMA_HOST, adds_path: /v1}
state:
  folder: ~/.ollama
  shared: [history]
  # The Ollama server on the host loads the models, and signs in with the key id_ed25519.
  protected: [models, server.json]
  private: [id_ed25519]
