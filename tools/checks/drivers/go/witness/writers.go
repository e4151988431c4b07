package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	copiersGroup = "copiers"
	// Above the size from which weirlog writes straight to a segment.
	largeBytes = 300 << 10
)

func (w witness) produce(ctx context.Context, name string) {
	client := w.client(kgo.MaxBufferedRecords(300), kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
		w.note("error", name, "restarted its sequence for", topic, partition)
	}))
	defer client.Close()
	for n := 0; ctx.Err() == nil; n++ {
		size := rand.IntN(600)
		if rand.IntN(300) == 0 {
			size = largeBytes
		}
		w.send(client, fmt.Sprint(name, ".", n), "-", plainTopic, rand.Int32N(partitions), size, func(err error) {
			if err == nil {
				w.advance(name, 1)
			}
		})
		time.Sleep(5 * time.Millisecond)
	}
	flushing, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client.Flush(flushing)
}

// transact aborts one transaction in five. After any error a new instance fences the old one.
func (w witness) transact(ctx context.Context, name string) {
	for n := 0; ctx.Err() == nil; {
		client := w.client(kgo.TransactionalID(name))
		var err error
		for ; err == nil && ctx.Err() == nil; n++ {
			time.Sleep(20 * time.Millisecond)
			err = w.writeAtomically(client, name, fmt.Sprint(name, ".", n))
		}
		if err != nil {
			w.note("error", name, oneLine(err))
		}
		client.Close()
	}
}

func (w witness) writeAtomically(client *kgo.Client, name, transaction string) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	answers := make(chan error, 1+rand.IntN(6))
	for n := range cap(answers) {
		value := fmt.Sprint(transaction, ".", n)
		w.send(client, value, transaction, atomicTopic, rand.Int32N(partitions), rand.IntN(600), report(answers))
	}
	if err := gather(answers); err != nil {
		return err
	}
	if rand.IntN(5) == 0 {
		return client.EndTransaction(context.Background(), kgo.TryAbort)
	}
	w.note("committing", transaction)
	err := client.EndTransaction(context.Background(), kgo.TryCommit)
	if err == nil {
		w.note("committed", transaction)
		w.advance(name, 1)
	}
	return err
}

// copy writes one record for each that it reads, and commits its offsets in the same transaction.
func (w witness) copy(ctx context.Context, name string) {
	for n := 0; ctx.Err() == nil; {
		session, err := kgo.NewGroupTransactSession(w.options(
			kgo.TransactionalID(name), kgo.ConsumerGroup(copiersGroup), kgo.ConsumeTopics(plainTopic),
		)...)
		if err != nil {
			log.Fatal(err)
		}
		for ; err == nil && ctx.Err() == nil; n++ {
			time.Sleep(50 * time.Millisecond)
			fetches := session.PollFetches(ctx)
			w.noteReads(name, fetches)
			if fetches.NumRecords() > 0 {
				err = w.copyAtomically(session, fmt.Sprint(name, ".", n), fetches.Records())
			}
		}
		if err != nil {
			w.note("error", name, oneLine(err))
		}
		session.Close()
	}
}

func (w witness) copyAtomically(session *kgo.GroupTransactSession, transaction string, inputs []*kgo.Record) error {
	if err := session.Begin(); err != nil {
		return err
	}
	answers := make(chan error, len(inputs))
	for _, input := range inputs {
		w.send(session, transaction+"/"+nameOf(input), transaction, copiesTopic, input.Partition, 8, report(answers))
	}
	commits := gather(answers) == nil && rand.IntN(10) > 0
	if commits {
		w.note("committing", transaction)
	}
	committed, err := session.End(context.Background(), kgo.TransactionEndTry(commits))
	if committed && err == nil {
		w.note("committed", transaction)
		w.advance(copiersGroup, 1)
	}
	return err
}

func report(answers chan<- error) func(error) {
	return func(err error) { answers <- err }
}

// gather waits for as many answers as the channel has room for.
func gather(answers chan error) (err error) {
	for range cap(answers) {
		err = errors.Join(err, <-answers)
	}
	return err
}
