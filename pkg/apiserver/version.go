package apiserver

import (
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/compatibility"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

// servedVersion reports the Kubernetes module that was linked in. Kubernetes
// expects linker flags to say so, and kubectl rejects what it serves without them.
type servedVersion struct{ compatibility.EffectiveVersion }

func (v servedVersion) Info() *apimachineryversion.Info {
	info, build := v.EffectiveVersion.Info(), version.Get()
	kubernetes := build.Kubernetes
	if kubernetes == "" {
		kubernetes = "v" + v.BinaryVersion().WithPatch(0).String()
	}
	info.GitVersion, info.GitCommit = kubernetes+"+controlplane."+build.Version, build.Commit
	return info
}
