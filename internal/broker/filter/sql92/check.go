package sql92

// The type checks are no stricter than RocketMQ's, which go by an operand's form alone.

func (n *node) isLiteral(k kind) bool { return n.op == opLiteral && n.literal.kind == k }

func (n *node) isCondition() bool {
	return n.op > opNegate || n.isLiteral(kindBool) || n.isLiteral(kindNull)
}

// condition returns n, which is to be an operand of AND, OR or NOT, or the whole filter.
func (p *parser) condition(n *node) *node {
	if !n.isCondition() && n.op != opProperty {
		p.misplaced(n, "a condition")
	}
	return n
}

// orderable returns n, which is to be an operand of <, <=, >, >= or BETWEEN.
func (p *parser) orderable(n *node) *node {
	if n.isCondition() || n.isLiteral(kindText) {
		p.misplaced(n, "a number or a property name, as only numbers have an order")
	}
	return n
}

func (p *parser) checkEquality(left, right *node) {
	for _, n := range []*node{left, right} {
		if n.isLiteral(kindNull) {
			p.fail(n.start, "cannot compare with NULL; write IS NULL or IS NOT NULL")
		}
	}
	if left.isLiteral(kindBool) && right.op == opLiteral && !right.isLiteral(kindBool) {
		p.misplaced(right, "TRUE or FALSE")
	}
}

func (p *parser) checkBounds(low, high *node) {
	if low.op == opLiteral && high.op == opLiteral && compare(&low.literal, &high.literal) == greater {
		p.fail(low.start, "the bounds of BETWEEN are reversed; put %s before %s", p.describeNode(high), p.describeNode(low))
	}
}
