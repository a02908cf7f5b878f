package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

// runCommands times what a user types, each command once and in this order.
func (r *run) runCommands(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	one := clusterAt(0).Name
	work, err := json.Marshal(workv1.ManifestWork{
		APIVersion: workv1.GroupName + "/v1", Kind: "ManifestWork",
		Namespace: one, Name: "applied",
		Spec: workSpec("applied", smallWork),
	})
	if err != nil {
		return err
	}
	err = errors.Join(
		os.WriteFile(filepath.Join(r.hub.scratch, "work.json"), work, 0o600),
		os.WriteFile(filepath.Join(r.hub.scratch, "app.json"), configMap("deployed", smallWork), 0o600))
	if err != nil {
		return err
	}

	commands := []string{
		"kubectl get managedclusters",
		"kubectl get managedcluster " + one,
		"kubectl get manifestworks -A",
		"kubectl apply -f work.json",
		"kubectl explain manifestwork.spec",
	}
	if r.hub.name == r.ours.name {
		commands = append(commands,
			"controlplane status",
			"controlplane status "+one,
			"controlplane deploy app -n "+prefix+" -f app.json -l "+simulator.Label+" --dry-run",
			"controlplane deploy app -n "+prefix+" -f app.json -l "+simulator.Label+" --wait",
			"controlplane explain app -n "+prefix,
			"controlplane rollout status app -n "+prefix)
	}
	for _, command := range commands {
		row := "`" + strings.ReplaceAll(command, simulator.Label, "simulated") + "`"
		if err := r.measure(ctx, row, func(*measurement) error { return r.runCommand(ctx, command) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) runCommand(ctx context.Context, command string) error {
	words := strings.Fields(command)
	program, err := exec.LookPath(map[string]string{"kubectl": r.kubectl, "controlplane": r.binary}[words[0]])
	if err != nil {
		return err
	}
	program, programErr := filepath.Abs(program)
	kubeconfig, kubeconfigErr := filepath.Abs(r.hub.kubeconfig)
	if err := errors.Join(programErr, kubeconfigErr); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, words[1:]...)
	cmd.Dir, cmd.Stderr = r.hub.scratch, &complaints
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+filepath.Join(r.hub.scratch, "cache"))
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", command, err, &complaints)
	}
	return nil
}
