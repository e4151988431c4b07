package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

func consumeWithKafkaGo(ctx context.Context, o options) error {
	dialer := *kafka.DefaultDialer
	dialer.ClientID = o.name
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:           o.bootstrap,
		Dialer:            &dialer,
		GroupID:           o.group,
		Topic:             o.topic,
		StartOffset:       kafka.FirstOffset,
		SessionTimeout:    o.session,
		HeartbeatInterval: heartbeatInterval,
		CommitInterval:    commitInterval,
		// A rebalance waits for the fetches in flight, which by default last 10 s.
		MaxWait:     time.Second,
		ErrorLogger: log.Default(),
	})
	for ctx.Err() == nil {
		if message, err := reader.ReadMessage(ctx); err == nil {
			report(message.Partition, message.Offset, message.Value)
		} else {
			log.Print(err)
			time.Sleep(retryDelay)
		}
	}
	return reader.Close()
}
