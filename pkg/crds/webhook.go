package crds

import (
	"encoding/json"
	"net/http"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// ConversionHost is the webhook host that the add-on CRDs name. It never
// resolves: the API server hands its requests to ServeConversion in process.
const ConversionHost = "conversion.controlplane.invalid"

// ServeConversion answers a ConversionReview for the add-on kinds.
func ServeConversion(w http.ResponseWriter, r *http.Request) {
	var review apiextensionsv1.ConversionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is not a ConversionReview", http.StatusBadRequest)
		return
	}
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range review.Request.Objects {
		converted, err := convertJSON(raw.Raw, review.Request.DesiredAPIVersion)
		if err != nil {
			review.Response.Result = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
			break
		}
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Raw: converted})
	}
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // fails only if the caller has gone
}

func convertJSON(text []byte, apiVersion string) ([]byte, error) {
	var in unstructured.Unstructured
	if err := in.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	out, err := Convert(&in, apiVersion)
	if err != nil {
		return nil, err
	}
	return out.MarshalJSON()
}
