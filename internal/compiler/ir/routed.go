package ir

// The ops of routed experts. In all of them, an id that is out of range picks nothing.
const (
	TopK   = coreOpsEnd + iota // scores {int: k}: the ids of each row's k largest
	Pick                       // x, ids: the elements of each row that its ids name
	Unpick                     // picked, ids {Dim}: rows of that length, holding the sums of the elements that name each place

	RoutedProduct // addend?, then x, weights, scales? for each term, and ids {Routing}: x times the matrices of its experts
	RoutedOuter   // addend?, then dy, x, nothing for each term, and ids {Routing}: for each expert, the sum of its dyᵀ·x

	routedOpsEnd
)

func describeRouted() {
	// A choice is saved, since a GPU may round recomputed scores otherwise, and the backward pass would then take other experts.
	ops[TopK] = primitive("TopK", "f", Saved, inferTopK, labelled("r_ -> r_"), zeroGrad)
	ops[Pick] = primitive("Pick", "ai", Cheap, inferPick, labelled("r_ r_ -> r_"), pickGrad)
	ops[Unpick] = primitive("Unpick", "fi", 0, inferUnpick, labelled("r_ r_ -> r_"), unpickGrad)
	ops[RoutedProduct] = opInfo{
		name: "RoutedProduct", args: "*", infer: inferRoutedProduct, sign: signRoutedProduct, grad: each(routedProductGrad),
		decompose: decomposeRoutedProduct, flops: routedFLOPs, addend: &Addend{Arg: 0, InPieces: true},
	}
	ops[RoutedOuter] = opInfo{
		name: "RoutedOuter", args: "*", infer: inferRoutedOuter, sign: signRoutedOuter, grad: each(routedOuterGrad),
		decompose: decomposeRoutedOuter, flops: routedFLOPs, addend: &Addend{Arg: 0, InPieces: true, Everywhere: true},
	}
}
