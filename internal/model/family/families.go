package family

func families() []description {
	return []description{
		gemma2Family(), gemma3Family(), gemma3TextFamily(), gpt2Family(), llamaFamily(), ministralFamily(),
		mistralFamily(), phi3Family(), qwen2Family(), qwen3Family(),
	}
}
