package deploy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// maxInput stops a wrong file or an endless pipe early. It is far above what
// a work can hold, to leave room for comments.
const maxInput = 16 << 20

// Source says where manifests come from.
type Source struct {
	// Paths are files and folders; "-" is Stdin.
	Paths []string
	// Kustomization is a folder to build.
	Kustomization string
	Stdin         io.Reader
}

// Read returns the manifests of the source.
func (s Source) Read(warn func(string)) ([]Manifest, error) {
	if s.Kustomization != "" {
		return kustomize(s.Kustomization, warn)
	}
	r := sourceReader{warn: warn}
	for _, path := range s.Paths {
		before := len(r.manifests)
		var err error
		if path == "-" {
			path = "standard input"
			err = r.readStream(path, s.Stdin)
		} else {
			err = r.readPath(path, true)
		}
		if err != nil {
			return nil, err
		}
		// One failed pipe among several inputs would prune all that it held.
		if len(r.manifests) == before {
			return nil, fmt.Errorf("%s is empty or holds no manifests, so nothing was changed; check what produced it, or use undeploy to remove a workload", path)
		}
	}
	return r.manifests, nil
}

type sourceReader struct {
	warn      func(string)
	manifests []Manifest
	size      int
}

// readPath reads a file or a folder. Only a file that the user named may have
// any extension.
func (r *sourceReader) readPath(path string, named bool) error {
	if named && (strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://")) {
		return errors.New("-f does not fetch addresses: download the file, or pipe it to -f -")
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return r.readFolder(path)
	}
	if !named && !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return r.readStream(path, file)
}

func (r *sourceReader) readFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if slices.Contains(konfig.RecognizedKustomizationFileNames(), entry.Name()) {
			return fmt.Errorf("%s has a %s: deploy it with -k", folder, entry.Name())
		}
		if entry.Name() == "Chart.yaml" {
			return fmt.Errorf("%s is a Helm chart: pipe the output of 'helm template' to -f -", folder)
		}
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if err := r.readPath(filepath.Join(folder, entry.Name()), false); err != nil {
			return err
		}
	}
	return nil
}

func (r *sourceReader) readStream(name string, stream io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(stream, int64(maxInput-r.size+1)))
	if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	if r.size += len(data); r.size > maxInput {
		return fmt.Errorf("%s takes the input past %d MiB, and a deployment holds %d bytes: %s", name, maxInput>>20, sizeLimit, sizeCure)
	}
	manifests, err := decode(name, data, r.warn)
	r.manifests = append(r.manifests, manifests...)
	return err
}

func kustomize(folder string, warn func(string)) ([]Manifest, error) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), folder)
	var built []byte
	if err == nil {
		built, err = resources.AsYaml()
	}
	if err != nil {
		return nil, fmt.Errorf("build the kustomization in %s: %w", folder, err)
	}
	return decode("the build of "+folder, built, warn)
}
