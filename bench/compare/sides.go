//go:build linux

package main

import (
	"context"

	"github.com/apogee/apogee/bench/rig"
)

// A side is a server with its settings.
type side struct {
	product string
	rig.Shape
}

const (
	apogeeProduct   = "Apogee"
	rocketMQProduct = "RocketMQ"
)

var (
	apogee         = side{product: apogeeProduct}
	rocketMQ       = side{product: rocketMQProduct}
	syncRocketMQ   = side{rocketMQProduct, rig.Shape{SyncFlush: true}}
	proxyRocketMQ  = side{rocketMQProduct, rig.Shape{Proxy: true}}
	closedRocketMQ = side{rocketMQProduct, rig.Shape{Credentials: true}}
	tlsRocketMQ    = side{rocketMQProduct, rig.Shape{Credentials: true, TLS: true}}
	threeRocketMQ  = side{rocketMQProduct, rig.Shape{ThreeCopies: true}}
	nats           = side{product: "NATS JetStream"}
	kafka          = side{product: "Kafka"}
)

// sides are in the order of measuring, which gives the most ratios soonest.
var sides = []side{
	apogee, rocketMQ, syncRocketMQ, proxyRocketMQ, closedRocketMQ.rival(), closedRocketMQ, tlsRocketMQ.rival(), tlsRocketMQ,
	threeRocketMQ.rival(), threeRocketMQ, nats, kafka,
}

// rival is the Apogee that is compared with s.
func (s side) rival() side {
	s.product, s.SyncFlush, s.Proxy = apogeeProduct, false, false
	return s
}

func (s side) ours() bool { return s.product == apogeeProduct }

func (s side) String() string {
	switch {
	case s.SyncFlush:
		return s.product + " with fsync"
	case s.Proxy:
		return s.product + " with its proxy"
	case s.TLS:
		return s.product + " with credentials and TLS"
	case s.Credentials:
		return s.product + " with credentials"
	case s.ThreeCopies:
		return s.product + " with three copies"
	default:
		return s.product
	}
}

func (s side) copies() int64 {
	if s.ThreeCopies {
		return 3
	}
	return 1
}

func (s side) start(ctx context.Context, c *config, dir string) (*rig.Server, error) {
	switch {
	case s.ours():
		return c.StartApogee(ctx, dir, s.Shape)
	case s == nats:
		return c.StartNATS(ctx, dir)
	case s == kafka:
		return c.StartKafka(ctx, dir)
	default:
		return c.StartRocketMQ(ctx, dir, "scripts/rocketmq", s.Shape)
	}
}
