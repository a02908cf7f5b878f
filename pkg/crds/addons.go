package crds

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
)

// Where OCM keeps a field that only the other version has.
const (
	installNamespaceAnnotation = "addon.open-cluster-management.io/v1alpha1-install-namespace"
	autoDiscoveryAnnotation    = "addon.open-cluster-management.io/hosted-mode-auto-discovery"
)

// "Up" is from v1alpha1, the stored version, to v1beta1.

func clusterManagementAddOnUp(addon *unstructured.Unstructured) {
	if mode, found := takeAnnotation(addon, autoDiscoveryAnnotation); found {
		ensureChild(addon.Object, "spec")["hostedModeAutoDiscovery"] = object{"mode": mode}
	}
	spec, status := child(addon.Object, "spec"), child(addon.Object, "status")
	delete(spec, "addOnConfiguration")
	move(status, "defaultconfigReferences", status, "defaultConfigReferences")
	move(spec, "supportedConfigs", spec, "defaultConfigs")
	for _, config := range children(spec, "defaultConfigs") {
		config["name"] = addonv1beta1.ReservedNoDefaultConfigName
		move(child(config, "defaultConfig"), "name", config, "name")
		move(child(config, "defaultConfig"), "namespace", config, "namespace")
		delete(config, "defaultConfig")
	}
}

func clusterManagementAddOnDown(addon *unstructured.Unstructured) {
	spec, status := child(addon.Object, "spec"), child(addon.Object, "status")
	if mode, found := child(spec, "hostedModeAutoDiscovery")["mode"].(string); found {
		putAnnotation(addon, autoDiscoveryAnnotation, mode)
	}
	delete(spec, "hostedModeAutoDiscovery")
	move(status, "defaultConfigReferences", status, "defaultconfigReferences")
	move(spec, "defaultConfigs", spec, "supportedConfigs")
	for _, config := range children(spec, "supportedConfigs") {
		referent := object{}
		move(config, "name", referent, "name")
		move(config, "namespace", referent, "namespace")
		if referent["name"] != addonv1beta1.ReservedNoDefaultConfigName {
			config["defaultConfig"] = referent
		}
	}
}

func managedClusterAddOnUp(addon *unstructured.Unstructured) {
	spec, status := child(addon.Object, "spec"), child(addon.Object, "status")
	if namespace, found := spec["installNamespace"].(string); found {
		putAnnotation(addon, installNamespaceAnnotation, namespace)
	}
	for _, reference := range children(status, "configReferences") {
		delete(reference, "name")
		delete(reference, "namespace")
	}
	for _, registration := range children(status, "registrations") {
		details, kind := object{}, addonv1beta1.CustomSigner
		move(registration, "subject", details, "subject")
		move(registration, "signerName", details, "signerName")
		subject := child(details, "subject")
		move(subject, "organizationUnit", subject, "organizationUnits")
		if details["signerName"] == certificatesv1.KubeAPIServerClientSignerName {
			kind = addonv1beta1.KubeClient
			delete(details, "signerName")
			delete(subject, "organizationUnits")
			if driver, found := status["kubeClientDriver"]; found {
				details["driver"] = driver
			}
		}
		registration["type"], registration[string(kind)] = string(kind), details
	}
	delete(spec, "installNamespace")
	delete(status, "kubeClientDriver")
	delete(status, "addOnConfiguration")
}

func managedClusterAddOnDown(addon *unstructured.Unstructured) {
	if namespace, found := takeAnnotation(addon, installNamespaceAnnotation); found {
		ensureChild(addon.Object, "spec")["installNamespace"] = namespace
	}
	status := child(addon.Object, "status")
	for _, reference := range children(status, "configReferences") {
		for _, field := range []string{"name", "namespace"} {
			if value, found := child(reference, "desiredConfig")[field]; found {
				reference[field] = value
			}
		}
	}
	for _, registration := range children(status, "registrations") {
		details := child(registration, string(addonv1beta1.CustomSigner))
		if registration["type"] == string(addonv1beta1.KubeClient) {
			details = ensureChild(registration, string(addonv1beta1.KubeClient))
			details["signerName"] = certificatesv1.KubeAPIServerClientSignerName
			if _, taken := status["kubeClientDriver"]; !taken {
				move(details, "driver", status, "kubeClientDriver")
			}
		}
		subject := child(details, "subject")
		move(subject, "organizationUnits", subject, "organizationUnit")
		clear(registration)
		move(details, "signerName", registration, "signerName")
		move(details, "subject", registration, "subject")
	}
}
