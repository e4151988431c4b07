// Command roundtrip logs in with franz-go over TLS, and writes or reads. secure_clients.py says what each does.
//
//	roundtrip [flags] write|read|outlast TOPIC COUNT [GROUP]
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const saslHandshakeKey = 17

var (
	bootstrap = flag.String("bootstrap", "", "the broker")
	ca        = flag.String("ca", "", "the certificate to trust")
	identity  = flag.String("identity", "", "a file with the client's key and certificate")
	mechanism = flag.String("mechanism", "", "the SASL mechanism, if any")
	user      = flag.String("user", "", "the user")
	password  = flag.String("password", "", "the password")
)

// traffic counts the handshakes that were sent, and the connections that the broker ended.
type traffic struct{ handshakes, breaks atomic.Int64 }

func (t *traffic) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, exchange kgo.BrokerE2E) {
	if exchange.Err() != nil {
		t.breaks.Add(1)
	} else if key == saslHandshakeKey {
		t.handshakes.Add(1)
	}
}

func main() {
	flag.Parse()
	verb, topic := flag.Arg(0), flag.Arg(1)
	count := must(strconv.Atoi(flag.Arg(2)))
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	var seen traffic
	options := append(login(), kgo.WithHooks(&seen), kgo.DefaultProduceTopic(topic))
	if verb == "read" {
		options = append(options, kgo.ConsumerGroup(flag.Arg(3)), kgo.ConsumeTopics(topic))
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	// Producing and consuming would try a refused login again until the time is up.
	check(client.Ping(ctx))
	write := func(value string) { check(client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr()) }

	switch verb {
	case "write":
		for number := range count {
			write(strconv.Itoa(number))
		}
	case "read":
		for count > 0 {
			fetches := client.PollFetches(ctx)
			check(fetches.Err())
			fetches.EachRecord(func(record *kgo.Record) { fmt.Printf("%s\n", record.Value) })
			count -= fetches.NumRecords()
		}
		check(client.CommitUncommittedOffsets(ctx))
	case "outlast":
		write("first")
		for goal := seen.handshakes.Load() + int64(count); seen.handshakes.Load() < goal; {
			write("value")
		}
		if seen.breaks.Load() > 0 {
			log.Fatal("the broker ended a connection")
		}
	default:
		log.Fatal("usage: roundtrip [flags] write|read|outlast TOPIC COUNT [GROUP]")
	}
}

func login() []kgo.Opt {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(*ca)))
	if *identity != "" {
		config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(*identity, *identity))}
	}
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	options := []kgo.Opt{kgo.SeedBrokers(*bootstrap), kgo.DialTLSConfig(config), kgo.WithLogger(logger)}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: *user, Pass: *password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: *user, Pass: *password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: *user, Pass: *password}.AsSha512Mechanism(),
	}
	if *mechanism != "" {
		options = append(options, kgo.SASL(mechanisms[*mechanism]))
	}
	return options
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
