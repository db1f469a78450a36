// Command kfake serves franz-go's fake Kafka on loopback, for `cargo xtask test-on kfake`.
//
// It starts two clusters and prints the addresses of each on a line: first one of the newest
// protocol, then one that speaks as Kafka 3.9 did, and so has transaction version 1. It ends when
// its standard input closes, which also happens when the process that started it dies.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"
)

func main() {
	newest := start()
	defer newest.Close()
	older := start(kfake.MaxVersions(kversion.V3_9_0()))
	defer older.Close()

	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Print(err)
	}
}

// start gives a cluster the short timeouts that the tests' Apache Kafka has.
func start(options ...kfake.Opt) *kfake.Cluster {
	cluster, err := kfake.NewCluster(append(options,
		kfake.NumBrokers(3),
		kfake.GroupMinSessionTimeout(100*time.Millisecond),
		kfake.BrokerConfigs(map[string]string{
			"group.consumer.heartbeat.interval.ms": "250",
			"group.consumer.session.timeout.ms":    "15000",
			"log.retention.ms":                     "-1",
		}),
	)...)
	if err != nil {
		log.Fatalf("cannot start kfake: %v", err)
	}
	fmt.Println(strings.Join(cluster.ListenAddrs(), ","))
	return cluster
}
