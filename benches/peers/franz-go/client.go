package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	bufferBytes         = 32 << 20
	partitionFetchBytes = 1 << 20
	shareFetchRecords   = 500
)

var ctx = context.Background()

func newClient(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(job.brokers))
	if !job.defaults {
		options = append(options, kgo.DisableClientMetrics())
	}
	if job.ca != "" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(job.ca)))
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	return must(kgo.NewClient(options...))
}

// Its defaults are acks=all, idempotence and murmur2.
func newProducer(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.DefaultProduceTopic(job.topic))
	if job.defaults {
		return newClient(options...)
	}
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(),
		"lz4":  kgo.Lz4Compression(),
		"zstd": kgo.ZstdCompression(),
	}
	return newClient(append(options,
		kgo.ProducerBatchCompression(codecs[job.compression]),
		kgo.ProducerBatchMaxBytes(int32(job.batchBytes)),
		kgo.ProducerLinger(time.Duration(job.lingerMs)*time.Millisecond),
		kgo.MaxBufferedBytes(bufferBytes),
		kgo.MaxBufferedRecords(50_000),
	)...)
}

// Its defaults are cooperative-sticky, the earliest offset, CRC checks and automatic commits.
func newConsumer() *kgo.Client {
	if job.defaults {
		return newClient(kgo.ConsumerGroup(job.group), kgo.ConsumeTopics(job.topic))
	}
	return newClient(
		kgo.ConsumerGroup(job.group),
		kgo.ConsumeTopics(job.topic),
		kgo.HeartbeatInterval(time.Duration(job.heartbeatMs)*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(bufferBytes),
		kgo.FetchMaxPartitionBytes(partitionFetchBytes),
		kgo.FetchMaxWait(time.Duration(job.fetchWaitMs)*time.Millisecond),
		kgo.WithPools(new(pools)),
	)
}

// Its defaults are batch-optimized acquisition and CRC checks. Each poll accepts all that the last
// one gave.
func newShareConsumer() *kgo.Client {
	return newClient(
		kgo.ShareGroup(job.group),
		kgo.ConsumeTopics(job.topic),
		kgo.ShareMaxRecords(shareFetchRecords),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			check(results.Error())
		}),
		kgo.FetchMaxBytes(bufferBytes),
		kgo.FetchMaxWait(time.Duration(job.fetchWaitMs)*time.Millisecond),
		kgo.WithPools(new(pools)),
	)
}

// fill makes r the record with this number, and keeps the memory of its key.
func fill(r *kgo.Record, number int) *kgo.Record {
	key := binary.BigEndian.AppendUint64(r.Key[:0], uint64(number))
	*r = kgo.Record{Key: key, Value: values[number%len(values)]}
	return r
}

// receive waits once for records.
func receive(consumer *kgo.Client, each func(*kgo.Record)) {
	fetches := consumer.PollFetches(ctx)
	check(fetches.Err())
	fetches.EachRecord(func(r *kgo.Record) {
		each(r)
		r.Recycle()
	})
}

// pools lets the consumer reuse its records and buffers.
type pools struct {
	bytes   spares[byte]
	records spares[kgo.Record]
}

func (p *pools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return p.bytes.get(job.batchBytes)[:0]
}
func (p *pools) PutDecompressBytes(used []byte) { p.bytes.Put(&used) }
func (p *pools) GetRecords(n int) []kgo.Record  { return p.records.get(n) }
func (p *pools) PutRecords(used []kgo.Record)   { p.records.Put(&used) }

type spares[T any] struct{ sync.Pool }

func (s *spares[T]) get(n int) []T {
	if used, ok := s.Get().(*[]T); ok && cap(*used) >= n {
		return (*used)[:n]
	}
	return make([]T, n)
}
