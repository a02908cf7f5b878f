package simulator

import (
	"math"
	"math/rand/v2"

	"k8s.io/apimachinery/pkg/api/resource"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// profile is what sets one cluster apart. It follows from the options alone, so
// that two runs give the same fleet.
type profile struct {
	name                       string
	environment, region, cloud string
	version                    string
	nodes                      int64
	failing, flapping          bool
}

func profiles(opts Options) []profile {
	// Lengths without a common factor make every combination occur.
	environments := []string{"prod", "staging", "prod", "dev", "prod"}
	regions := []string{"us-east", "eu-west", "us-west", "ap-south"}
	clouds := []string{"aws", "gcp", "azure"}
	versions := []string{"v1.35.6", "v1.36.4", "v1.37.3"}

	random := rand.New(rand.NewPCG(1, 1))
	all := make([]profile, opts.Clusters)
	for i := range all {
		all[i] = profile{
			name:        ClusterName(opts.Prefix, i),
			environment: environments[i%len(environments)],
			region:      regions[i%len(regions)],
			cloud:       clouds[i%len(clouds)],
			version:     versions[random.IntN(len(versions))],
			nodes:       3 + random.Int64N(48),
		}
	}
	for _, i := range pick(random, len(all), opts.Failing) {
		all[i].failing = true
	}
	for _, i := range pick(random, len(all), opts.Flapping) {
		all[i].flapping = true
	}
	return all
}

// pick returns a share of the numbers below n: one at least, unless it is zero.
func pick(random *rand.Rand, n int, share float64) []int {
	count := int(math.Round(share * float64(n)))
	if share > 0 {
		count = max(count, 1)
	}
	return random.Perm(n)[:count]
}

func (p profile) labels() map[string]string {
	return map[string]string{Label: "true", "env": p.environment, "region": p.region, "cloud": p.cloud}
}

// describe fills in what an agent finds out about its cluster.
func (p profile) describe(status *clusterv1.ManagedClusterStatus) {
	status.Version.Kubernetes = p.version
	status.Capacity = p.resources(8000, 32)
	status.Allocatable = p.resources(7500, 30)
	status.ClusterClaims = []clusterv1.ManagedClusterClaim{
		{Name: "id.k8s.io", Value: p.name},
		{Name: "kubeversion.open-cluster-management.io", Value: p.version},
		{Name: "platform.open-cluster-management.io", Value: p.cloud},
		{Name: "product.open-cluster-management.io", Value: "Simulated"},
		{Name: "region.open-cluster-management.io", Value: p.region},
		// Without it the hub warns that a stock agent may evict workloads.
		{Name: standing.AgentClaim, Value: standing.SimulatedAgent},
	}
}

func (p profile) resources(milliCPUPerNode, gibPerNode int64) clusterv1.ResourceList {
	return clusterv1.ResourceList{
		clusterv1.ResourceCPU:    *resource.NewMilliQuantity(p.nodes*milliCPUPerNode, resource.DecimalSI),
		clusterv1.ResourceMemory: *resource.NewQuantity(p.nodes*gibPerNode<<30, resource.BinarySI),
		"pods":                   *resource.NewQuantity(p.nodes*110, resource.DecimalSI),
	}
}

// around returns a value from half to one and a half times the mean.
func around[T ~int64](mean T) T { return T(float64(mean) * (0.5 + rand.Float64())) }
