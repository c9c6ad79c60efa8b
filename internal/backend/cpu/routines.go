package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// routine is how the back end runs an op: by a call of its own, or as a step of a loop.
type routine struct {
	run func(c *call) error
	// scratch, if set, is given a call at its bounds and without memory.
	scratch func(c *call) int
	// step is an elementwise op's, and intStep replaces it when the first argument is an int32.
	step, intStep kernel.VectorOp
}

// routineOf returns the routine for n. That of a product also runs the loop that is its epilogue.
func routineOf(n *ir.Node) routine {
	if n.Op == ir.Cast && n.Results[0].DType == tensor.Uint8 { // loops have no lanes so narrow
		return routine{run: runCopy}
	}
	if productOf(n) != nil {
		return routines[ir.GEMM]
	}
	return routines[n.Op]
}

// routines has none for constants, variables and views, which take no work, or for a Post, which joins a bucket.
var routines = [ir.OpCount]routine{
	ir.Input:  {run: runInput},
	ir.Output: {run: runOutput},
	ir.Write:  {run: runWrite},
	ir.Opaque: {run: runOpaque},

	ir.Cast:         {intStep: kernel.OpIntToFloat},
	ir.Add:          {step: kernel.OpAdd, intStep: kernel.OpIntAdd},
	ir.Sub:          {step: kernel.OpSub, intStep: kernel.OpIntSub},
	ir.Neg:          {step: kernel.OpNeg},
	ir.Abs:          {step: kernel.OpAbs},
	ir.Sign:         {step: kernel.OpSign},
	ir.Sqrt:         {step: kernel.OpSqrt},
	ir.Exp:          {step: kernel.OpExp},
	ir.Log:          {step: kernel.OpLog},
	ir.Sin:          {step: kernel.OpSin},
	ir.Cos:          {step: kernel.OpCos},
	ir.Tanh:         {step: kernel.OpTanh},
	ir.Erf:          {step: kernel.OpErf},
	ir.Mul:          {step: kernel.OpMul},
	ir.Div:          {step: kernel.OpDiv},
	ir.Maximum:      {step: kernel.OpMaximum},
	ir.Minimum:      {step: kernel.OpMinimum},
	ir.Less:         {step: kernel.OpLess},
	ir.Equal:        {step: kernel.OpEqual},
	ir.Select:       {step: kernel.OpSelect},
	ir.Hash:         {step: kernel.OpHash},
	ir.Uniform:      {step: kernel.OpUniform},
	ir.RoundRandom:  {step: kernel.OpRoundRandom},
	ir.Sigmoid:      {step: kernel.OpSigmoid},
	ir.SiLU:         {step: kernel.OpSilu},
	ir.GELU:         {step: kernel.OpGelu},
	ir.GELUTanh:     {step: kernel.OpGeluTanh},
	ir.SiLUGrad:     {step: kernel.OpSiluGrad},
	ir.GELUGrad:     {step: kernel.OpGeluGrad},
	ir.GELUTanhGrad: {step: kernel.OpGeluTanhGrad},

	ir.Iota:       {run: runIota},
	ir.Transpose:  {run: runTranspose},
	ir.Broadcast:  {run: runBroadcast},
	ir.Slice:      {run: runSlice},
	ir.Overlay:    {run: runOverlay},
	ir.Concat:     {run: runConcat},
	ir.Resize:     {run: runResize},
	ir.Gather:     {run: runGather},
	ir.Scatter:    {run: runScatter, scratch: scatterScratch},
	ir.Sum:        {run: runSum, scratch: sumScratch},
	ir.SumSquares: {run: runSum, scratch: sumScratch},
	ir.Max:        {run: runMax},
	ir.GEMM:       {run: runMatMul, scratch: matMulScratch},

	ir.Chunk:    {run: runChunk},
	ir.Lead:     {run: runLead},
	ir.AwaitSum: {run: runAwaitSum, scratch: awaitSumScratch},

	ir.Quantize:          byKernel(quantizeArgs, (*kernel.Set).Quantize, (*kernel.Set).QuantizeScratch),
	ir.Dequantize:        byKernel(quantizeArgs, (*kernel.Set).Dequantize, (*kernel.Set).QuantizeScratch),
	ir.Norm:              byKernel(normArgs, (*kernel.Set).Norm, (*kernel.Set).NormScratch),
	ir.NormGrad:          byKernel(normArgs, (*kernel.Set).NormGrad, (*kernel.Set).NormGradScratch),
	ir.Rope:              byKernel(ropeArgs, (*kernel.Set).Rope, (*kernel.Set).RopeScratch),
	ir.Attention:         {run: runAttention, scratch: attentionScratch},
	ir.AttentionGrad:     byKernel(attentionArgs, (*kernel.Set).AttentionGrad, (*kernel.Set).AttentionGradScratch),
	ir.PickBlocks:        {run: runPickBlocks, scratch: pickBlocksScratch},
	ir.LinearSoftmax:     {run: runLoss, scratch: lossScratch},
	ir.LinearSoftmaxGrad: {run: runLoss, scratch: lossScratch},
	ir.Distil:            {run: runLoss, scratch: lossScratch},
	ir.DistilGrad:        {run: runLoss, scratch: lossScratch},

	ir.TopK:          {run: runTopK, scratch: rowScratch},
	ir.Pick:          {run: runPick},
	ir.Unpick:        {run: runUnpick, scratch: rowScratch},
	ir.RoutedProduct: byKernel(routedArgs, (*kernel.Set).RoutedProduct, (*kernel.Set).RoutedProductScratch),
	ir.RoutedOuter:   byKernel(routedArgs, (*kernel.Set).RoutedOuter, (*kernel.Set).RoutedOuterScratch),

	ir.Conv:     checkingPositions(2, byKernel(convArgs, (*kernel.Set).Conv, (*kernel.Set).ConvScratch)),
	ir.ConvGrad: checkingPositions(2, byKernel(convArgs, (*kernel.Set).ConvGrad, (*kernel.Set).ConvGradScratch)),
	ir.Scan:     checkingPositions(4, byKernel(scanArgs, (*kernel.Set).Scan, (*kernel.Set).ScanScratch)),
	ir.ScanGrad: checkingPositions(4, byKernel(scanArgs, (*kernel.Set).ScanGrad, (*kernel.Set).ScanGradScratch)),

	ir.PagedAttention:  {run: runPagedAttention, scratch: pagedAttentionScratch},
	ir.PagedPickBlocks: {run: runPagedPickBlocks, scratch: pickBlocksScratch},
	ir.SlottedConv:     inSlots(2, byKernel(convArgs, (*kernel.Set).Conv, (*kernel.Set).ConvScratch)),
	ir.SlottedScan:     inSlots(4, byKernel(slottedScanArgs, (*kernel.Set).SlottedScan, (*kernel.Set).SlottedScanScratch)),
	ir.CopyRows:        {run: runCopyRows},
	ir.Sample:          {run: runSample, scratch: sampleScratch},
}

// byKernel is the routine of an op that only hands its arguments to a kernel.
func byKernel[Args any](
	args func(*call) Args, run func(*kernel.Set, *pool.Pool, []byte, Args), scratch func(*kernel.Set, Args, int) int,
) routine {
	return routine{
		run: func(c *call) error {
			run(c.kernels, c.pool, c.scratch, args(c))
			return nil
		},
		scratch: func(c *call) int { return scratch(c.kernels, args(c), c.threads) },
	}
}
