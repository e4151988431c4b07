package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"
)

func consumeWithSarama(ctx context.Context, o options) error {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.ClientID = o.name
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Session.Timeout = o.session
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	group, err := sarama.NewConsumerGroup(o.bootstrap, o.group, config)
	if err != nil {
		return err
	}
	// Consume returns at every rebalance.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{o.topic}, reporter{}); err != nil {
			log.Print(err)
			time.Sleep(retryDelay)
		}
	}
	return group.Close()
}

type reporter struct{}

func (reporter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (reporter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (reporter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case message, open := <-claim.Messages():
			if !open {
				return nil
			}
			report(int(message.Partition), message.Offset, message.Value)
			session.MarkMessage(message, "")
		case <-session.Context().Done():
			return nil
		}
	}
}
