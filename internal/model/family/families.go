package family

// families lists them in the order of their names.
func families() []description {
	return []description{
		cohere2Family(), deepSeekV3Family(), falconH1Family(),
		gemma2Family(), gemma3TextFamily(), gemma4Family(), gemma4UnifiedFamily(),
		glm4Family(), glm4MoEFamily(), glm4MoELiteFamily(), gpt2Family(), gptOSSFamily(),
		graniteFamily(), graniteMoEFamily(), graniteHybridFamily(), lfm2Family(), lfm2MoEFamily(), lfm3Family(),
		llamaFamily(), llama4Family(), ministralFamily(), ministral3Family(), mistralFamily(), mixtralFamily(),
		nemotronHFamily(), olmo2Family(), olmo3Family(), olmoeFamily(), phi3Family(),
		qwen2Family(), qwen2MoEFamily(), qwen3Family(), qwen35MoEFamily(), qwen35Family(), qwen3MoEFamily(),
		qwen3NextFamily(), qwen4Family(), smolLM3Family(),
	}
}
