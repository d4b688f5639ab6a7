<PAMDataset>
  <PAMRasterBand band="1">
    <Description>rain</Description>
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">0</MDI>
      <MDI key="STATISTICS_MAXIMUM">68.1875</MDI>
      <MDI key="STATISTICS_MEAN">1.3639933268229</MDI>
      <MDI key="STATISTICS_STDDEV">4.3854950465461</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">66.67</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
