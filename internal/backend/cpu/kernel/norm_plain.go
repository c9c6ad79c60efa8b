package kernel

import "unsafe"

func normalizePlain(y, x, weight, bias *float32, n int, mean, scale float32) {
	ys, weights, biases := unsafe.Slice(y, n), unsafe.Slice(weight, n), unsafe.Slice(bias, n)
	for i, value := range unsafe.Slice(x, n) {
		ys[i] = float32((value-mean)*scale*weights[i]) + biases[i]
	}
}

func normSumsPlain(dWeight, dBias, x, dy, weight *float32, n int, mean, scale float32) (sum, dot float32) {
	dWeights, dBiases := unsafe.Slice(dWeight, n), unsafe.Slice(dBias, n)
	dys, weights := unsafe.Slice(dy, n), unsafe.Slice(weight, n)
	var wideSum, wideDot float64
	for i, value := range unsafe.Slice(x, n) {
		normal, g := (value-mean)*scale, float64(dys[i]*weights[i])
		dWeights[i] += float32(dys[i] * normal)
		dBiases[i] += dys[i]
		wideSum += g
		wideDot += g * float64(normal)
	}
	return float32(wideSum), float32(wideDot)
}

func normInputGradPlain(dx, x, dy, weight *float32, n int, mean, scale, offset, slope float32) {
	dxs, dys, weights := unsafe.Slice(dx, n), unsafe.Slice(dy, n), unsafe.Slice(weight, n)
	for i, value := range unsafe.Slice(x, n) {
		dxs[i] = (float32(dys[i]*weights[i]) - offset - float32((value-mean)*scale*slope)) * scale
	}
}
