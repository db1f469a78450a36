// Command franz-go-peer is franz-go as a contender in `cargo xtask bench`. It mirrors the
// scenarios of bench-harness.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"time"
)

var job struct {
	brokers, topic, group, corpus, compression, ca string
	records, batchBytes, burst                     int
	lingerMs, heartbeatMs, fetchWaitMs             int
	awaitFirst, defaults                           bool
}

var values [][]byte

var scenarios = map[string]func() report{
	"produce":      produce,
	"consume":      consume,
	"share-group":  shareGroup,
	"shared":       shared,
	"awaited":      awaited,
	"end-to-end":   func() report { return paced(false) },
	"rebalance":    func() report { return paced(true) },
	"idle":         idle,
	"steady":       steady,
	"transactions": transactions,
}

func main() {
	flag.StringVar(&job.brokers, "brokers", "", "the bootstrap address")
	flag.StringVar(&job.topic, "topic", "", "a topic that exists")
	flag.StringVar(&job.group, "group", fmt.Sprint("bench-", time.Now().UnixNano()), "a new group")
	flag.StringVar(&job.corpus, "corpus", "", "a file with one value on each line")
	flag.StringVar(&job.compression, "compression", "none", "none, lz4 or zstd")
	flag.StringVar(&job.ca, "ca", "", "use TLS, and trust the authority in this PEM file")
	flag.IntVar(&job.records, "records", 0, "how many records")
	flag.IntVar(&job.batchBytes, "batch-bytes", 256<<10, "the largest batch")
	flag.IntVar(&job.lingerMs, "linger-ms", 5, "how long a batch may wait to fill")
	flag.IntVar(&job.heartbeatMs, "heartbeat-ms", 3000, "the time between heartbeats")
	flag.IntVar(&job.fetchWaitMs, "fetch-wait-ms", 500, "how long a broker may hold an empty fetch")
	flag.Int("poll-timeout-ms", 0, "ignored, because its poll needs no timeout")
	flag.IntVar(&job.burst, "burst", 1, "how many records each millisecond brings, at a steady rate")
	flag.BoolVar(&job.awaitFirst, "await-first", false, "have the first record acknowledged first")
	flag.BoolVar(&job.defaults, "defaults", false, "set only the brokers, the group and the topic")
	if len(os.Args) < 2 || scenarios[os.Args[1]] == nil {
		log.Fatal("usage: franz-go-peer SCENARIO [OPTION]...")
	}
	check(flag.CommandLine.Parse(os.Args[2:]))
	values = bytes.Split(must(os.ReadFile(job.corpus)), []byte("\n"))
	if os.Getenv("GOGC") == "" && !job.defaults {
		// Memory is traded for CPU, which is the headline.
		debug.SetGCPercent(400)
	}
	check(json.NewEncoder(os.Stdout).Encode(scenarios[os.Args[1]]()))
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
