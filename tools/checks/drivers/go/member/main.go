// Command member is a consumer group member on one of three Go clients. members.py has the protocol.
//
//	member franz-go|sarama|kafka-go BOOTSTRAP TOPIC GROUP NAME SESSION_MS
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"
)

const (
	heartbeatInterval = 500 * time.Millisecond
	commitInterval    = 200 * time.Millisecond
	// How long to wait before calling a client again after it has reported an error.
	retryDelay = 200 * time.Millisecond
)

type options struct {
	bootstrap          []string
	topic, group, name string
	session            time.Duration
}

// Each consumes until the context ends, and then leaves the group.
var clients = map[string]func(context.Context, options) error{
	"franz-go": consumeWithFranz,
	"sarama":   consumeWithSarama,
	"kafka-go": consumeWithKafkaGo,
}

func main() {
	args := os.Args[1:]
	if len(args) != 6 || clients[args[0]] == nil {
		log.Fatal("usage: member franz-go|sarama|kafka-go BOOTSTRAP TOPIC GROUP NAME SESSION_MS")
	}
	session, err := time.ParseDuration(args[5] + "ms")
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
			log.Print(err)
		}
	}()
	if err := clients[args[0]](ctx, options{strings.Split(args[1], ","), args[2], args[3], args[4], session}); err != nil {
		log.Fatal(err)
	}
}

func report(partition int, offset int64, value []byte) {
	fmt.Printf("record %d %d %s\n", partition, offset, value)
}
