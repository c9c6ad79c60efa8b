package ir

// Verify checks that f can run: every value is defined once and before its use, every
// result has the type that its op gives, no port or variable is bound twice, and the
// writes come last.
func Verify(f *Func) error {
	return Catch(func() {
		defined := make(map[*Value]bool, len(f.Nodes))
		type binding struct {
			op  Op
			key any
		}
		bound, counted := map[binding]bool{}, inputExtents(f)
		for i, n := range f.Nodes {
			verifyNode(n, defined)
			n.require(n.Op == Write || i == 0 || f.Nodes[i-1].Op != Write, "comes after a Write")
			for result := range n.Values() {
				n.require(result.Node == n, "a result belongs to another node")
				verifyExtents(n, result, counted)
			}
			if name, key := bindingOf(n); key != nil {
				n.require(!bound[binding{n.Op, key}], "%s appears twice in %s", name, f.Name)
				bound[binding{n.Op, key}] = true
			}
			if fusion, ok := n.Attr.(*Fusion); ok {
				verifyFusion(n, fusion)
			}
		}
	})
}

func inputExtents(f *Func) map[*Extent]bool {
	extents := map[*Extent]bool{}
	for _, n := range f.Nodes {
		if port, ok := n.Attr.(Port); ok {
			for _, dim := range port.Type.Shape {
				extents[dim.Extent] = true
			}
		}
	}
	return extents
}

func verifyExtents(n *Node, v *Value, counted map[*Extent]bool) {
	for _, dim := range v.Shape {
		if dim.Extent != nil && dim.Extent.Part == nil && !counted[dim.Extent] {
			panic(n.Errorf("no input has the dynamic dimension %v, so its length is unknown", dim))
		}
	}
}

func bindingOf(n *Node) (name string, key any) {
	switch attr := n.Attr.(type) {
	case Port:
		return attr.Name, attr.Name
	case string:
		return attr, attr
	case *Variable:
		return attr.name, attr
	}
	return "", nil
}

func verifyNode(n *Node, defined map[*Value]bool) {
	for arg := range n.Operands() {
		if !defined[arg] {
			panic(n.Errorf("takes a result of %v before it is defined", arg.Node.Op))
		}
	}
	types := infer(n)
	n.require(len(types) == len(n.Results), "has the wrong number of results")
	for i, result := range n.Results {
		if result == nil {
			n.require(types[i].DType == 0, "a result is missing")
			continue
		}
		if !result.Equal(types[i]) {
			panic(n.Errorf("a result is %v, not %v", result.Type, types[i]))
		}
		n.require(!defined[result], "a result is defined twice")
		defined[result] = true
	}
}

func verifyFusion(n *Node, fusion *Fusion) {
	inside := map[*Value]bool{}
	for arg := range n.Operands() {
		inside[arg] = true
	}
	for i, member := range fusion.Nodes {
		verifyNode(member, inside)
		fusible := member.Op.Is(Elementwise) || member.Op == Broadcast || member.Op == GEMM && i == 0
		member.require(fusible && member.Results[0].Shape.Equal(fusion.Shape), "cannot be part of this loop")
	}
	for result := range n.Values() {
		n.require(inside[result], "a result is not computed by the loop")
	}
}
