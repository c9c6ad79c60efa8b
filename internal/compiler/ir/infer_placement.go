package ir

func inferSumBatches(n *Node) []Type {
	x := n.Args[0]
	for _, dim := range x.Shape {
		n.require(!x.Batch || dim.Extent == nil, "%v differs in length between batches; sum over it first", dim)
	}
	return []Type{x.Type}
}

func inferRedistribute(n *Node) []Type { return []Type{n.Args[0].Type} }

func inferExchange(n *Node) []Type { return one(n.Args[0].DType, n.Attr.(Exchange).Shape) }

// inferPost gives a sum room for the term of each other rank.
func inferPost(n *Node) []Type {
	e := n.Attr.(Exchange)
	if e.Join == Whole {
		e.Shape = e.Shape.Splice(0, 0, Fixed(e.Count-1))
	}
	return one(n.Args[0].DType, e.Shape)
}
