package kernel

func newAttentionRoutines(level Level) attentionRoutines {
	switch level {
	case AVX2:
		return attentionRoutines{
			scaleColumnsAVX2, dotColumnsAVX2, softmaxStepAVX2, softmaxGradAVX2, dropScoresAVX2,
		}
	case AVX512:
		return attentionRoutines{
			scaleColumnsAVX512, dotColumnsAVX512, softmaxStepAVX512, softmaxGradAVX512, dropScoresAVX512,
		}
	}
	return plainAttentionRoutines()
}
